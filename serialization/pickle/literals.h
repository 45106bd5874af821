// The text forms that pickle protocols 0 and 1 give to numbers and strings. Each function returns
// nothing for malformed text.
#ifndef BATON_SERIALIZATION_PICKLE_LITERALS_H_
#define BATON_SERIALIZATION_PICKLE_LITERALS_H_

#include <optional>
#include <string>
#include <string_view>

namespace baton::serialization::pickle {

// Decodes "-12" or "12L" to little-endian two's complement. Like Python, refuses over 4,300 digits.
std::optional<std::string> DecodeDecimal(std::string_view text);

// Decodes Python 2's repr of a str, which includes its quotes.
std::optional<std::string> DecodeQuoted(std::string_view text);

// Decodes Python's raw-unicode-escape to UTF-8.
std::optional<std::string> DecodeRawUnicode(std::string_view text);

}  // namespace baton::serialization::pickle

#endif  // BATON_SERIALIZATION_PICKLE_LITERALS_H_
