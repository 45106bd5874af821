#include "baton/lm/text/jinja/evaluator.h"

#include <list>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "baton/lm/text/jinja/access.h"
#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/filters.h"
#include "baton/lm/text/jinja/globals.h"
#include "baton/lm/text/jinja/loop.h"
#include "baton/lm/text/jinja/operators.h"
#include "baton/lm/text/jinja/printing.h"
#include "baton/lm/text/jinja/tests.h"

namespace baton::lm::internal::jinja {
namespace {

// Only the statement that runs a scope owns it. A macro refers to its scope weakly, since the
// scope holds the macro.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(Scope* outer) : outer(outer) {}

  Value* Find(std::string_view name) {
    Budget::Spend(variables.size() * (1 + name.size() / kBytesPerStep) / 8);
    for (auto& variable : variables) {
      if (variable.first == name) return &variable.second;
    }
    return nullptr;
  }

  void Set(std::string_view name, Value value) {
    if (Value* found = Find(name)) {
      *found = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }

  Scope* outer;
  std::vector<std::pair<std::string_view, Value>> variables;
  Value captured;  // The text of a `set` or `filter` block, once it has run.
};

// How a statement ended.
enum class Flow { kNext, kBreak, kContinue };

class Evaluator {
 public:
  Evaluator(const Entries& variables, int& line) : variables_(variables), line_(line) {}

  static std::shared_ptr<Scope> Open(const Block& block, Scope* outer) {
    Budget::Spend(1 + block.locals.size());
    auto scope = std::make_shared<Scope>(outer);
    for (const std::string& name : block.locals) scope->variables.emplace_back(name, Value());
    return scope;
  }

  Flow Run(const Block& block, Scope& scope, std::string& out) {
    const Nested nested(depth_, kMaxDepth);
    for (const Statement& statement : block.statements) {
      line_ = statement.line;
      Budget::Spend(1);
      if (const Flow flow = Run(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  Flow Run(const Statement& statement, Scope& scope, std::string& out) {
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.type) {
      case Statement::Type::kPrint:
        Print(Evaluate(expressions[0], scope), out);
        break;
      case Statement::Type::kIf:
        for (size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == expressions.size() || Evaluate(expressions[i], scope).IsTrue()) {
            return Run(statement.blocks[i], scope, out);
          }
        }
        break;
      case Statement::Type::kFor:
        return RunFor(statement, scope, out);
      case Statement::Type::kSet:
        Assign(expressions[0], Evaluate(expressions[1], scope), scope);
        break;
      case Statement::Type::kSetBlock:
      case Statement::Type::kFilter:
        return RunCapture(statement, scope, out);
      case Statement::Type::kMacro:
        DefineMacro(statement, scope);
        break;
      case Statement::Type::kGeneration:
        return Run(statement.blocks[0], *Open(statement.blocks[0], &scope), out);
      case Statement::Type::kBreak:
        return Flow::kBreak;
      case Statement::Type::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  static void Print(const Value& value, std::string& out) {
    if (value.is(Kind::kString)) return Append(out, value.string());
    Append(out, Str(value));
  }

  Flow RunFor(const Statement& statement, Scope& scope, std::string& out) {
    const Expression& target = statement.expressions[0];
    std::function<bool(const Value&)> keep;
    if (statement.expressions.size() > 2) {
      keep = [&](const Value& item) {
        Scope inner(&scope);
        Assign(target, item, inner);
        return Evaluate(statement.expressions[2], inner).IsTrue();
      };
    }
    const auto loop =
        std::make_shared<Loop>(Evaluate(statement.expressions[1], scope), std::move(keep));
    const Value variable = Value::Loop([weak = std::weak_ptr(loop)](std::string_view name) {
      if (weak.expired()) Refuse("using 'loop' after its loop");
      return weak.lock()->Attribute(name);
    });
    // Jinja runs `else` unless some pass reached the end of the body.
    bool completed = false;
    while (loop->Advance()) {
      const std::shared_ptr<Scope> inner = Open(statement.blocks[0], &scope);
      Assign(target, loop->current(), *inner);
      inner->Set("loop", variable);
      const Flow flow = Run(statement.blocks[0], *inner, out);
      if (flow == Flow::kBreak) break;
      completed = completed || flow == Flow::kNext;
    }
    if (completed || statement.blocks.size() == 1) return Flow::kNext;
    return Run(statement.blocks[1], *Open(statement.blocks[1], &scope), out);
  }

  Flow RunCapture(const Statement& statement, Scope& scope, std::string& out) {
    const std::shared_ptr<Scope> inner = Open(statement.blocks[0], &scope);
    std::string text;
    if (const Flow flow = Run(statement.blocks[0], *inner, text); flow != Flow::kNext) return flow;
    inner->captured = Value::String(std::move(text));
    const Value value = Evaluate(statement.expressions.back(), *inner);
    if (statement.type == Statement::Type::kFilter) {
      Append(out, value.string());
    } else {
      Assign(statement.expressions[0], value, scope);
    }
    return Flow::kNext;
  }

  void Assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.type == Expression::Type::kName) return scope.Set(target.name, value);
    if (target.type == Expression::Type::kAttribute) {
      return Store(Evaluate(target.operands[0], scope).namespace_entries(),
                   Value::String(target.name), value);
    }
    const Items items = value.Iterate();
    if (items.size() != target.operands.size()) {
      Fail("cannot unpack ", items.size(), " values into ", target.operands.size(), " names");
    }
    for (size_t i = 0; i < items.size(); ++i) Assign(target.operands[i], items[i], scope);
  }

  void DefineMacro(const Statement& macro, Scope& scope) {
    scope.Set(macro.expressions[0].name,
              Value::Function([this, &macro, home = scope.weak_from_this()](const auto& arguments) {
                if (home.expired()) Refuse("calling a macro after the block that defined it");
                return CallMacro(macro, *home.lock(), arguments);
              }));
  }

  Value CallMacro(const Statement& macro, Scope& home, const Arguments& arguments) {
    const std::vector<std::string_view> names(macro.parameters.begin(), macro.parameters.end());
    Budget::Spend(names.size() * (1 + arguments.named.size()));
    std::vector<std::optional<Value>> bound(names.size());
    arguments.BindInto(names, bound);
    const std::shared_ptr<Scope> scope = Open(macro.blocks[0], &home);
    for (size_t i = 0; i < names.size(); ++i) scope->Set(names[i], bound[i].value_or(Value()));
    const size_t first_default = names.size() - (macro.expressions.size() - 1);
    for (size_t i = first_default; i < names.size(); ++i) {
      if (bound[i]) continue;
      scope->Set(names[i], Evaluate(macro.expressions[1 + i - first_default], *scope));
    }
    std::string text;
    Run(macro.blocks[0], *scope, text);
    return Value::String(std::move(text));
  }

  Value Read(std::string_view name, Scope& innermost) {
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const Value* found = scope->Find(name)) return *found;
    }
    if (const Value* found = Lookup(variables_, name)) return *found;
    if (std::optional<Value> global = FindGlobal(name, namespaces_)) return *std::move(global);
    return Value::Undefined(absl::StrCat("'", name, "' is undefined"));
  }

  Items EvaluateOperands(const Expression& expression, Scope& scope) {
    Items values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands)
      values.push_back(Evaluate(operand, scope));
    line_ = expression.line;
    return values;
  }

  // Evaluates a call, a filter or a test.
  Value EvaluateCall(const Expression& call, Scope& scope) {
    const Value subject = Evaluate(call.operands[0], scope);
    const bool is_call = call.type == Expression::Type::kCall;
    Arguments arguments = {.callee = is_call ? call.operands[0].name : call.name};
    const size_t first_named = call.operands.size() - call.keywords.size();
    for (size_t i = 1; i < call.operands.size(); ++i) {
      Value value = Evaluate(call.operands[i], scope);
      if (call.unpacks && i + 1 == call.operands.size()) {
        for (Value& item : value.Iterate()) arguments.positional.push_back(std::move(item));
      } else if (i < first_named) {
        arguments.positional.push_back(std::move(value));
      } else {
        arguments.named.emplace_back(call.keywords[i - first_named], std::move(value));
      }
    }
    line_ = call.line;
    if (is_call) return subject.callable()(arguments);
    if (call.type == Expression::Type::kFilter) return FindFilter(call.name)(subject, arguments);
    return Value::Bool(FindTest(call.name)(subject, arguments));
  }

  // Evaluates a binary operator, or a chain of comparisons, which stops at the first that is false.
  Value EvaluateOperators(const Expression& expression, Scope& scope) {
    Value left = Evaluate(expression.operands[0], scope);
    for (size_t i = 0;; ++i) {
      Value right = Evaluate(expression.operands[i + 1], scope);
      Value result = Apply(expression.operators[i], left, right);
      if (i + 1 == expression.operators.size() || !result.IsTrue()) return result;
      left = std::move(right);
    }
  }

  // Evaluates an expression that needs the value of every operand.
  Value EvaluateStrict(const Expression& expression, Scope& scope) {
    Items values = EvaluateOperands(expression, scope);
    switch (expression.type) {
      case Expression::Type::kList:
        return Value::List(std::move(values));
      case Expression::Type::kTuple:
        return Value::Tuple(std::move(values));
      case Expression::Type::kItem:
        return GetItem(values[0], values[1]);
      case Expression::Type::kSlice:
        return Slice(values[0], values[1], values[2], values[3]);
      case Expression::Type::kNegative:
        return Negate(values[0]);
      case Expression::Type::kPositive:
        return Apply(Operator::kSubtract, values[0], Value::Int(0));
      default:
        Entries entries;
        for (size_t i = 0; i < values.size(); i += 2) Store(entries, values[i], values[i + 1]);
        return Value::Dict(std::move(entries));
    }
  }

  Value Evaluate(const Expression& expression, Scope& scope) {
    const Nested nested(depth_, kMaxDepth);
    Budget::Spend(1);
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.type) {
      case Expression::Type::kLiteral:
        return expression.literal;
      case Expression::Type::kName:
        return Read(expression.name, scope);
      case Expression::Type::kCaptured:
        return scope.captured;
      case Expression::Type::kAttribute:
        return GetAttribute(Evaluate(operands[0], scope), expression.name);
      case Expression::Type::kCall:
      case Expression::Type::kFilter:
      case Expression::Type::kTest:
        return EvaluateCall(expression, scope);
      case Expression::Type::kNot:
        return Value::Bool(!Evaluate(operands[0], scope).IsTrue());
      case Expression::Type::kAnd:
      case Expression::Type::kOr: {
        Value left = Evaluate(operands[0], scope);
        if (left.IsTrue() == (expression.type == Expression::Type::kOr)) return left;
        return Evaluate(operands[1], scope);
      }
      case Expression::Type::kBinary:
      case Expression::Type::kComparison:
        return EvaluateOperators(expression, scope);
      case Expression::Type::kConditional:
        if (Evaluate(operands[1], scope).IsTrue()) return Evaluate(operands[0], scope);
        return operands.size() > 2 ? Evaluate(operands[2], scope) : Value();
      default:
        return EvaluateStrict(expression, scope);
    }
  }

  const Entries& variables_;
  int& line_;
  int depth_ = 0;
  std::list<Entries> namespaces_;
};

}  // namespace

std::string Evaluate(const Block& root, const Entries& variables, int& line) {
  std::string out;
  Evaluator(variables, line).Run(root, *Evaluator::Open(root, nullptr), out);
  return out;
}

}  // namespace baton::lm::internal::jinja
