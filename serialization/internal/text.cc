#include "baton/serialization/internal/text.h"

#include <cstdint>

#include "absl/strings/str_cat.h"

namespace baton::serialization::internal {
namespace {

// The length of the character that `text` starts with, or 0 if it is malformed.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string Printable(std::string_view text, size_t max_length) {
  std::string out;
  while (!text.empty() && out.size() < max_length) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const size_t length = CharacterLength(text);
    const bool control = lead < 0x20 || lead == 0x7f ||
                         (lead == 0xc2 && length == 2 && static_cast<uint8_t>(text[1]) < 0xa0);
    if (length == 0 || control) {
      absl::StrAppend(&out, "\\x", absl::Hex(lead, absl::kZeroPad2));
      text.remove_prefix(1);
    } else {
      out += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  if (!text.empty()) out += "...";
  return out;
}

std::string Quoted(std::string_view text, size_t max_length) {
  return absl::StrCat("'", Printable(text, max_length), "'");
}

}  // namespace baton::serialization::internal
