#include "baton/lm/text/jinja/names.h"

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/filters.h"
#include "baton/lm/text/jinja/tests.h"

namespace baton::lm::internal::jinja {
namespace {

class ScopeResolver {
 public:
  ScopeResolver(Block& block, const ScopeResolver* outer, int& line)
      : block_(block), outer_(outer), line_(line), in_function_(outer && outer->in_function_) {}

  void Run() {
    Visit(block_, /*conditional=*/false);
    for (Statement* statement : with_scopes_) {
      for (Block& block : statement->blocks) {
        ScopeResolver inner(block, this, line_);
        inner.Enter(*statement);
        inner.Run();
      }
    }
  }

 private:
  // Notes the parts of `statement` that belong to this scope, which is one of its blocks.
  void Enter(const Statement& statement) {
    const std::vector<Expression>& expressions = statement.expressions;
    if (statement.type == Statement::Type::kFor && &block_ == &statement.blocks[0]) {
      // Like a parameter, the target has its value before the body starts.
      Assign(expressions[0], /*conditional=*/true);
      if (expressions.size() > 2) ScopeResolver(block_, this, line_).Read(expressions[2], false);
    } else if (statement.type == Statement::Type::kMacro) {
      in_function_ = true;
      mentioned_.insert(statement.parameters.begin(), statement.parameters.end());
      for (size_t i = 1; i < expressions.size(); ++i) Read(expressions[i], false);
    } else if (statement.type == Statement::Type::kGeneration) {
      in_function_ = true;
    } else if (statement.type == Statement::Type::kSetBlock) {
      ScopeResolver(block_, this, line_).Read(expressions[1], false);
    }
  }

  bool Knows(std::string_view name) const {
    return mentioned_.contains(name) || (outer_ != nullptr && outer_->Knows(name));
  }

  void Read(const Expression& expression, bool conditional) {
    line_ = expression.line;
    const std::string& name = expression.name;
    conditional = conditional || expression.type == Expression::Type::kConditional;
    if (expression.type == Expression::Type::kName) {
      const bool special =
          name == "self" ||
          (in_function_ && (name == "varargs" || name == "kwargs" || name == "caller"));
      if (special && !Knows(name)) Refuse("the variable '", name, "'");
      mentioned_.insert(name);
    }
    if (!conditional && expression.type == Expression::Type::kFilter) FindFilter(name);
    if (!conditional && expression.type == Expression::Type::kTest) FindTest(name);
    for (const Expression& operand : expression.operands) Read(operand, conditional);
  }

  void Assign(const Expression& target, bool conditional) {
    line_ = target.line;
    if (target.type == Expression::Type::kAttribute) return Read(target, conditional);
    for (const Expression& part : target.operands) Assign(part, conditional);
    if (target.type != Expression::Type::kName) return;
    if (target.name == "loop") Refuse("assigning to 'loop'");
    if (!conditional && !Knows(target.name)) block_.locals.push_back(target.name);
    mentioned_.insert(target.name);
  }

  void Visit(Block& block, bool conditional) {
    for (Statement& statement : block.statements) {
      const std::vector<Expression>& expressions = statement.expressions;
      switch (statement.type) {
        case Statement::Type::kIf:
          for (const Expression& condition : expressions) Read(condition, true);
          for (Block& branch : statement.blocks) Visit(branch, true);
          continue;
        case Statement::Type::kPrint:
        case Statement::Type::kFilter:
          Read(expressions[0], conditional);
          break;
        case Statement::Type::kFor:
          Read(expressions[1], conditional);
          break;
        case Statement::Type::kSet:
          Read(expressions[1], conditional);
          [[fallthrough]];
        case Statement::Type::kSetBlock:
        case Statement::Type::kMacro:
          Assign(expressions[0], conditional);
          break;
        default:
          break;
      }
      if (!statement.blocks.empty()) with_scopes_.push_back(&statement);
    }
  }

  Block& block_;
  const ScopeResolver* outer_;
  int& line_;
  bool in_function_;
  std::set<std::string_view> mentioned_;
  std::vector<Statement*> with_scopes_;
};

}  // namespace

void ResolveNames(Block& root, int& line) { ScopeResolver(root, nullptr, line).Run(); }

}  // namespace baton::lm::internal::jinja
