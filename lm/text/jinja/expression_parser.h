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
  // `line` follows the tokens, for the sake of errors.
  ExpressionParser(std::vector<Token> tokens, int& line)
      : tokens_(std::move(tokens)), line_(line) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // Whether a token is the name or symbol `text`. `Take` also consumes it.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool Take(std::string_view text);
  void Expect(std::string_view text);
  // Returns the token's text. `what` describes it in an error.
  const std::string& Expect(Token::Type type, std::string_view what);

  Expression ParseExpression();
  // One expression, or several with commas. Without `conditional`, an `if` ends it.
  Expression ParseTuple(bool conditional = true);
  // What `for` or `set` assigns to: a name, a namespace's attribute, or a tuple of targets.
  Expression ParseTarget();
  // A filter of `value`, after its bar.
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
