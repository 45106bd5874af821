#include "baton/serialization/pickle/literals.h"

#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace baton::serialization::pickle {
namespace {

void MultiplyAdd(std::string& number, uint32_t factor, uint32_t carry) {
  for (char& byte : number) {
    carry += static_cast<uint8_t>(byte) * factor;
    byte = static_cast<char>(carry);
    carry >>= 8;
  }
}

void AppendUtf8(uint32_t code, std::string& out) {
  if (code < 0x80) return out.push_back(static_cast<char>(code));
  const int following = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  out.push_back(static_cast<char>(0xff80U >> following | code >> 6 * following));
  for (int i = following - 1; i >= 0; --i) {
    out.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3f)));
  }
}

}  // namespace

std::optional<std::string> DecodeDecimal(std::string_view text) {
  absl::ConsumeSuffix(&text, "L");
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (text.empty() || text.size() > 4300) return std::nullopt;
  std::string number(text.size() / 2 + 2, '\0');
  for (const char digit : text) {
    if (!absl::ascii_isdigit(digit)) return std::nullopt;
    MultiplyAdd(number, 10, digit - '0');
  }
  if (negative) {
    for (char& byte : number) byte = static_cast<char>(~byte);
    MultiplyAdd(number, 1, 1);
  }
  return number;
}

std::optional<std::string> DecodeQuoted(std::string_view text) {
  if (text.size() < 2 || text.front() != text.back() || (text[0] != '\'' && text[0] != '"')) {
    return std::nullopt;
  }
  std::string out;
  if (!absl::CUnescape(text.substr(1, text.size() - 2), &out)) return std::nullopt;
  return out;
}

std::optional<std::string> DecodeRawUnicode(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    uint32_t code = static_cast<uint8_t>(text[0]);
    size_t length = 1;
    if (text.starts_with("\\u") || text.starts_with("\\U")) {
      length = text[1] == 'u' ? 6 : 10;
      if (text.size() < length || !absl::SimpleHexAtoi(text.substr(2, length - 2), &code) ||
          code > 0x10ffff) {
        return std::nullopt;
      }
    }
    AppendUtf8(code, out);
    text.remove_prefix(length);
  }
  return out;
}

}  // namespace baton::serialization::pickle
