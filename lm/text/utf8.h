// Telling well-formed UTF-8 from other bytes.
//
//   std::cerr << Printable(tokenizer.Decode(tokens));
#ifndef BATON_LM_TEXT_UTF8_H_
#define BATON_LM_TEXT_UTF8_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "baton/base/text.h"

namespace baton::lm::internal {

using base::internal::Character;
using base::internal::FirstCharacter;
using base::internal::WellFormedPrefix;

// Returns the last character of `text`. Its size is 0 if `text` is empty or does not end with a
// well-formed character.
Character LastCharacter(std::string_view text);

std::string ToUtf8(char32_t code);

// Makes `text` safe to print: replaces with U+FFFD each malformed byte and each control character
// that a terminal would obey. Keeps tabs and line feeds, and removes carriage returns.
std::string Printable(std::string_view text);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_UTF8_H_
