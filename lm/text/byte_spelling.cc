#include "baton/lm/text/byte_spelling.h"

#include <array>

#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

struct Alphabet {
  std::array<char32_t, 256> codes;
  std::array<int, 0x200> bytes;  // The byte that each code point spells, or -1.
};

constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet{};
  alphabet.bytes.fill(-1);
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.codes[byte] = visible ? byte : spare++;
    alphabet.bytes[alphabet.codes[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

std::string Spell(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) token += ToUtf8(kAlphabet.codes[byte]);
  return token;
}

std::string Unspell(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto [code, size] = FirstCharacter(rest);
    if (code >= kAlphabet.bytes.size() || kAlphabet.bytes[code] < 0) return std::string(token);
    bytes += static_cast<char>(kAlphabet.bytes[code]);
    rest.remove_prefix(size);
  }
  return bytes;
}

}  // namespace baton::lm::internal
