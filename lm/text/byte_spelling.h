// How a byte-level vocabulary writes bytes as visible characters: each as itself if it is one in
// Latin-1, and otherwise as the next unused one from U+0100.
//
//   Spell(" a") == "Ġa"
#ifndef BATON_LM_TEXT_BYTE_SPELLING_H_
#define BATON_LM_TEXT_BYTE_SPELLING_H_

#include <string>
#include <string_view>

namespace baton::lm::internal {

std::string Spell(std::string_view bytes);

// The bytes that `token` spells. A token with any other character stands for itself.
std::string Unspell(std::string_view token);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_BYTE_SPELLING_H_
