// Text that came from a file, made safe to show.
#ifndef BATON_SERIALIZATION_INTERNAL_TEXT_H_
#define BATON_SERIALIZATION_INTERNAL_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace baton::serialization::internal {

bool IsUtf8(std::string_view text);

// `text` with control characters and bytes that are not UTF-8 as \xNN, cut after `max_length`.
std::string Printable(std::string_view text, size_t max_length = 200);

// The same in single quotes.
std::string Quoted(std::string_view text, size_t max_length = 200);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_TEXT_H_
