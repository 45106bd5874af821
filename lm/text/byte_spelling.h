// How a byte-level vocabulary writes bytes as visible characters. A byte that is a visible
// character in Latin-1 stands for itself. The other bytes take the code points from U+0100 on, in
// order.
//
//   Spell(" a") == "Ġa"
#ifndef BATON_LM_TEXT_BYTE_SPELLING_H_
#define BATON_LM_TEXT_BYTE_SPELLING_H_

#include <string>
#include <string_view>

namespace baton::lm::internal {

std::string Spell(std::string_view bytes);

// Returns the bytes that `token` spells, or `token` itself if it has a character that spells no
// byte.
std::string Unspell(std::string_view token);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_BYTE_SPELLING_H_
