#include "baton/base/text.h"

#include <cstdint>
#include <cwchar>
#include <locale>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace baton::base::internal {

Character FirstCharacter(std::string_view text) {
  if (text.empty()) return {};
  if (absl::ascii_isascii(text[0])) return {static_cast<char32_t>(text[0]), 1};
  static const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::mbstate_t state = {};
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* next = begin;
  char32_t code = 0;
  char32_t* written = &code;
  utf8.in(state, begin, begin + text.size(), next, &code, &code + 1, written);
  // libstdc++ before GCC 13 decodes surrogates.
  if (written == &code || (code >= 0xd800 && code < 0xe000)) return {};
  return {code, static_cast<size_t>(next - begin)};
}

size_t WellFormedPrefix(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    const size_t size = (text[end] & 0x80) == 0 ? 1 : FirstCharacter(text.substr(end)).size;
    if (size == 0) break;
    end += size;
  }
  return end;
}

std::string Printable(std::string_view text, size_t max_length, std::string_view kept) {
  std::string out;
  while (!text.empty() && out.size() < max_length) {
    const Character first = FirstCharacter(text);
    if (first.is_control() && !absl::StrContains(kept, text[0])) {
      absl::StrAppend(&out, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
      text.remove_prefix(1);
    } else {
      out += text.substr(0, first.size);
      text.remove_prefix(first.size);
    }
  }
  if (!text.empty()) out += "...";
  return out;
}

}  // namespace baton::base::internal
