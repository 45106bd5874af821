#include "baton/lm/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace baton::lm::internal {

Character LastCharacter(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(text.size(), 4); ++size) {
    const Character last = FirstCharacter(text.substr(text.size() - size));
    if (last.size == size) return last;
  }
  return {};
}

std::string ToUtf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes;
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data())};
}

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character first = FirstCharacter(text);
    const auto [code, size] = first;
    if (!first.is_control() || code == '\t' || code == '\n') {
      result += text.substr(0, size);
    } else if (code != '\r') {
      result += "\uFFFD";
    }
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return result;
}

}  // namespace baton::lm::internal
