#include "baton/lm/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/expression_parser.h"
#include "baton/lm/text/jinja/lexer.h"

namespace baton::lm::internal::jinja {
namespace {

using Type = Statement::Type;

class Parser {
 public:
  Parser(std::string_view source, int& line) : in_(Lex(source, line), line) {}

  // Reads up to the name of a tag among `closers`, or to the end if there are none.
  Block ParseBlock(std::initializer_list<std::string_view> closers) {
    const Nested nested(in_.nesting(), kMaxNesting);
    Block block;
    while (in_.Peek().type != Token::Type::kEnd) {
      const Token& token = in_.Next();
      Statement statement = {.type = Type::kPrint, .line = token.line};
      if (token.type == Token::Type::kText) {
        statement.expressions.push_back(in_.Literal(Value::String(token.text)));
      } else if (token.type == Token::Type::kPrintBegin) {
        statement.expressions.push_back(in_.ParseTuple());
        in_.Expect(Token::Type::kPrintEnd, "'}}'");
      } else if (std::ranges::any_of(closers, [&](auto closer) { return in_.At(closer); })) {
        return block;
      } else {
        ParseTag(statement);
        in_.Expect(Token::Type::kBlockEnd, "'%}'");
      }
      block.statements.push_back(std::move(statement));
    }
    if (closers.size() > 0) Fail("the template ends without '", *closers.begin(), "'");
    return block;
  }

 private:
  void ParseTag(Statement& statement) {
    const std::string& tag = in_.Expect(Token::Type::kName, "a tag");
    if (tag == "if") return ParseIf(statement);
    if (tag == "for") return ParseFor(statement);
    if (tag == "set") return ParseSet(statement);
    if (tag == "macro") return ParseMacro(statement);
    if (tag == "filter") {
      statement.type = Type::kFilter;
      statement.expressions.push_back(
          ParseFilters(in_.ParseFilter(in_.Node(Expression::Type::kCaptured))));
      ParseBody(statement, {"endfilter"});
    } else if (tag == "generation") {
      statement.type = Type::kGeneration;
      ParseFunctionBody(statement, "endgeneration");
    } else if (tag == "break" || tag == "continue") {
      if (!in_loop_) Fail("'", tag, "' is outside a loop");
      statement.type = tag == "break" ? Type::kBreak : Type::kContinue;
    } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      Fail("unexpected '", tag, "'");
    } else {
      Refuse("the tag '", tag, "'");
    }
  }

  // Finishes the open tag, adds a block to `statement`, and returns the name that closed it.
  std::string_view ParseBody(Statement& statement,
                             std::initializer_list<std::string_view> closers) {
    in_.Take(":");
    in_.Expect(Token::Type::kBlockEnd, "'%}'");
    statement.blocks.push_back(ParseBlock(closers));
    return in_.Next().text;
  }

  // Parses a body that Jinja compiles to a function, so that `break` cannot leave it.
  void ParseFunctionBody(Statement& statement, std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    ParseBody(statement, {closer});
    in_loop_ = was_in_loop;
  }

  Expression ParseFilters(Expression value) {
    while (in_.Take("|")) value = in_.ParseFilter(std::move(value));
    return value;
  }

  void ParseIf(Statement& statement) {
    statement.type = Type::kIf;
    std::string_view closer;
    do {
      statement.expressions.push_back(in_.ParseTuple(/*conditional=*/false));
      closer = ParseBody(statement, {"endif", "elif", "else"});
    } while (closer == "elif");
    if (closer == "else") ParseBody(statement, {"endif"});
  }

  void ParseFor(Statement& statement) {
    statement.type = Type::kFor;
    statement.expressions.push_back(in_.ParseTarget());
    in_.Expect("in");
    statement.expressions.push_back(in_.ParseTuple(/*conditional=*/false));
    if (in_.Take("if")) statement.expressions.push_back(in_.ParseExpression());
    if (in_.At("recursive")) Refuse("a 'recursive' loop");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view closer = ParseBody(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (closer == "else") ParseBody(statement, {"endfor"});
  }

  void ParseSet(Statement& statement) {
    statement.expressions.push_back(in_.ParseTarget());
    if (in_.Take("=")) {
      statement.type = Type::kSet;
      statement.expressions.push_back(in_.ParseTuple());
      return;
    }
    statement.type = Type::kSetBlock;
    statement.expressions.push_back(ParseFilters(in_.Node(Expression::Type::kCaptured)));
    ParseBody(statement, {"endset"});
  }

  void ParseMacro(Statement& statement) {
    statement.type = Type::kMacro;
    statement.expressions.push_back(in_.Node(Expression::Type::kName));
    statement.expressions[0].name = in_.Expect(Token::Type::kName, "the macro's name");
    in_.Expect("(");
    while (!in_.Take(")")) {
      if (!statement.parameters.empty()) in_.Expect(",");
      statement.parameters.push_back(in_.Expect(Token::Type::kName, "a parameter"));
      if (in_.Take("=")) {
        statement.expressions.push_back(in_.ParseExpression());
      } else if (statement.expressions.size() > 1) {
        Fail("a parameter without a default follows one with a default");
      }
    }
    ParseFunctionBody(statement, "endmacro");
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Block Parse(std::string_view source, int& line) { return Parser(source, line).ParseBlock({}); }

}  // namespace baton::lm::internal::jinja
