// The text forms that pickle protocols 0 and 1 give to numbers and strings. Each function returns
// nothing for malformed text.
#ifndef BATON_SERIALIZATION_PICKLE_LITERALS_H_
#define BATON_SERIALIZATION_PICKLE_LITERALS_H_

#include <optional>
#include <string>
#include <string_view>

namespace baton::serialization::pickle {

// "-12" or "12L", as little-endian two's complement. Like Python, refuses over 4,300 digits.
std::optional<std::string> DecodeDecimal(std::string_view text);

// Python 2's repr of a str, with its quotes.
std::optional<std::string> DecodeQuoted(std::string_view text);

// Python's raw-unicode-escape, as UTF-8.
std::optional<std::string> DecodeRawUnicode(std::string_view text);

}  // namespace baton::serialization::pickle

#endif  // BATON_SERIALIZATION_PICKLE_LITERALS_H_
