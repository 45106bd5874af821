// Reads Jinja's expressions from tokens, by recursive descent.
//
//   ExpressionParser parser(Lex(source, line), line);
//   parser.Expect(Token::Type::kPrintBegin, "'{{'");
//   const Expression value = parser.ParseTuple();
#ifndef BATON_LM_TEXT_JINJA_EXPRESSION_PARSER_H_
#define BATON_LM_TEXT_JINJA_EXPRESSION_PARSER_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "baton/lm/text/jinja/lexer.h"
#include "baton/lm/text/jinja/syntax.h"

namespace baton::lm::internal::jinja {

class ExpressionParser {
 public:
  // The parser keeps `line` at the line of the latest token, for error messages.
  ExpressionParser(std::vector<Token> tokens, int& line)
      : tokens_(std::move(tokens)), line_(line) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // Whether the token that is `ahead` places on is the name or symbol `text`. `Take` tests the next
  // token, and consumes it if it matches.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool Take(std::string_view text);
  void Expect(std::string_view text);
  // Consumes the next token, which must be of `type`, and returns its text. `what` describes the
  // expected token in the error.
  const std::string& Expect(Token::Type type, std::string_view what);

  Expression ParseExpression();
  // Parses one expression, or a tuple of several with commas. If `conditional` is false, an `if`
  // ends the expression.
  Expression ParseTuple(bool conditional = true);
  // Parses what `for` or `set` assigns to: a name, a namespace's attribute, or a tuple of targets.
  Expression ParseTarget();
  // Parses a filter that is applied to `value`. The `|` must have been consumed.
  Expression ParseFilter(Expression value);

  template <typename... Operands>
  Expression Node(Expression::Type type, Operands... operands) const {
    Expression node = {.type = type, .line = line_};
    (Add(node, std::move(operands)), ...);
    return node;
  }
  Expression Literal(Value value) const;

  // The count of open blocks and brackets, which the statements' parser shares.
  int& nesting() { return nesting_; }

 private:
  static void Add(Expression& parent, Expression operand);
  [[noreturn]] void FailExpecting(std::string_view what) const;

  Expression ParseOr();
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseBinary(int level);
  Expression ParseUnary(bool with_filters);
  Expression ParsePrimary();
  Expression ParseNumber();
  Expression ParseCollection(Expression::Type type, std::string_view closer);
  Expression ParsePostfix(Expression value);
  Expression ParseSubscript(Expression value);
  Expression ParseTest(Expression value);
  Expression ParseArguments(Expression call);
  Expression ParseSingleTarget();

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int& line_;
  int nesting_ = 0;
};

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_EXPRESSION_PARSER_H_
