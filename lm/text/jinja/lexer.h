// Cuts a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks` on.
//
//   int line = 1;
//   const std::vector<Token> tokens = Lex("Hi {{ name }}", line);
#ifndef BATON_LM_TEXT_JINJA_LEXER_H_
#define BATON_LM_TEXT_JINJA_LEXER_H_

#include <string>
#include <string_view>
#include <vector>

namespace baton::lm::internal::jinja {

struct Token {
  enum class Type {
    kText,
    kPrintBegin,
    kPrintEnd,
    kBlockBegin,
    kBlockEnd,
    kName,
    kSymbol,
    kString,
    kInteger,
    kFloat,
    kEnd,
  };

  Type type;
  std::string text;  // A string's escapes are decoded, and a number has no underscores.
  int line;
};

// Returns the tokens of `source`, of which the last is `kEnd`. If it throws `Error`, `line` is the
// source line at fault.
std::vector<Token> Lex(std::string_view source, int& line);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_LEXER_H_
