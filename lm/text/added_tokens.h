// Finding added tokens, such as "<|im_end|>", which are one token wherever they stand.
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
  bool strips_left = false;  // Whether it swallows the white space on that side.
  bool strips_right = false;
  // Whether a token that starts with white space is still found in what this one swallows on its
  // right, as in the reference.
  bool shares_space = true;
  bool single_word = false;  // Whether a letter or digit beside it makes it ordinary text.
  bool normalized = false;   // Such tokens are sought after normalization, between the others.
  bool special = false;
};

class AddedTokens {
 public:
  // `text` must be well-formed and not empty. Of tokens with the same text, the first counts.
  void Add(std::string_view text, const AddedToken& token);

  // Visits, in order, the tokens and the text between them. The leftmost token wins, and then the
  // longest.
  absl::Status Extract(const Piece& piece, PieceVisitor visit_text,
                       absl::FunctionRef<void(int32_t id, const Piece& place)> visit_token) const;

  // True only if a cut changes no token, and the text after it starts no new piece.
  bool Allow(Seam seam) const;

 private:
  // The longest token that starts `text`, and its size, or null.
  std::pair<const AddedToken*, size_t> Longest(std::string_view text) const;

  // A trie, whose root is node 0.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  std::vector<std::optional<AddedToken>> nodes_{1};
  std::bitset<256> first_bytes_;

  absl::flat_hash_set<std::pair<char32_t, char32_t>> inner_pairs_;
  absl::flat_hash_set<char32_t> last_characters_, first_characters_of_words_;
  bool strips_ = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_ADDED_TOKENS_H_
