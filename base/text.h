// Bytes from a file or a command line, as UTF-8 and as text that is safe to show on a terminal.
//
//   std::cerr << "cannot open " << base::internal::Printable(path.native());
#ifndef BATON_BASE_TEXT_H_
#define BATON_BASE_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace baton::base::internal {

struct Character {
  // Whether this is a control character, which a terminal obeys and does not show: C0, DEL or C1.
  bool is_control() const { return code < 0x20 || (code >= 0x7f && code < 0xa0); }

  char32_t code = 0;
  size_t size = 0;  // In bytes.
};

// Decodes the first UTF-8 character of `text`. The code and size are 0 if `text` is empty or does
// not start with a well-formed character.
Character FirstCharacter(std::string_view text);

// Returns the number of bytes before the first one that is not well-formed UTF-8.
size_t WellFormedPrefix(std::string_view text);

inline bool IsUtf8(std::string_view text) { return WellFormedPrefix(text) == text.size(); }

// Returns `text` with control characters and bytes that are not UTF-8 escaped as \xNN. The control
// characters in `kept` stay. Once the result has `max_length` bytes, "..." replaces the rest.
std::string Printable(std::string_view text, size_t max_length = 200, std::string_view kept = "");

}  // namespace baton::base::internal

#endif  // BATON_BASE_TEXT_H_
