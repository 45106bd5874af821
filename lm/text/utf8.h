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

// The size is 0 if `text` is empty or does not end with a well-formed character.
Character LastCharacter(std::string_view text);

std::string ToUtf8(char32_t code);

// `text` with U+FFFD for each malformed byte and each control character that a terminal would obey.
// Tabs and line feeds stay, and carriage returns go.
std::string Printable(std::string_view text);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_UTF8_H_
