// Telling well-formed UTF-8 from other bytes.
//
//   std::cerr << Printable(tokenizer.Decode(tokens));
#ifndef BATON_EXAMPLES_GPT_UTF8_H_
#define BATON_EXAMPLES_GPT_UTF8_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace gpt {

struct Character {
  char32_t code = 0;
  size_t size = 0;  // In bytes.
};

// The size is 0 if `text` is empty or does not start with a well-formed character.
Character FirstCharacter(std::string_view text);

// `text` with U+FFFD for each malformed byte and each control character that a terminal would obey.
// Tabs and line feeds stay, and carriage returns go.
std::string Printable(std::string_view text);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_UTF8_H_
