// Finds the added tokens in a text. An added token, such as "<|im_end|>", is matched whole before
// the text is split into words.
//
//   AddedTokens tokens;
//   tokens.Add("<s>", {.id = 1});
//   return tokens.Extract(piece, encode_text, [&](int32_t id, const Piece& place) { ... });
#ifndef BATON_LM_TEXT_ADDED_TOKENS_H_
#define BATON_LM_TEXT_ADDED_TOKENS_H_

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/lm/text/piece.h"

namespace baton::lm::internal {

struct AddedToken {
  int32_t id = 0;
  // Whether the token swallows the white space on its left, and on its right.
  bool strips_left = false;
  bool strips_right = false;
  // Whether another token that starts with white space is still found in the white space that this
  // token swallows on its right, as in `tokenizers`.
  bool shares_space = true;
  bool single_word = false;  // Whether a letter or digit beside it makes it ordinary text.
  bool normalized = false;   // Whether it is sought in the normalized text, not the raw text.
  bool special = false;
};

class AddedTokens {
 public:
  // Adds a token. `text` must be well-formed UTF-8 and not empty. If several tokens have the same
  // text, the first one added counts.
  void Add(std::string_view text, const AddedToken& token);

  // Visits, in order, the added tokens in `piece` and the text between them. Where tokens overlap,
  // the leftmost wins, and then the longest.
  absl::Status Extract(const Piece& piece, PieceVisitor visit_text,
                       absl::FunctionRef<void(int32_t id, const Piece& place)> visit_token) const;

  // Returns true only if cutting a text at `seam` changes no added token, and the text after the
  // cut does not start a new piece.
  bool Allow(Seam seam) const;

 private:
  // Returns the longest token that is a prefix of `text`, or null, and its size in bytes.
  std::pair<const AddedToken*, size_t> Longest(std::string_view text) const;

  // A trie of the tokens' bytes, whose root is node 0.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  std::vector<std::optional<AddedToken>> nodes_{1};
  std::bitset<256> first_bytes_;

  absl::flat_hash_set<std::pair<char32_t, char32_t>> inner_pairs_;
  absl::flat_hash_set<char32_t> last_characters_, first_characters_of_words_;
  bool strips_ = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_ADDED_TOKENS_H_
