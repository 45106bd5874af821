// Byte-pair encoding (BPE) of one word.
//
//   Bpe bpe({{"a", 0}, {"b", 1}, {"ab", 2}}, {.byte_level = true});
//   ABSL_RETURN_IF_ERROR(bpe.AddMerge("a", "b"));
//   Bpe::Cache cache;
//   ABSL_ASSIGN_OR_RETURN(const auto tokens, bpe.Encode("abb", cache));
//
// A BPE model is a vocabulary and an ordered list of merges, each of which joins two adjacent
// tokens into one. A merge's place in the list is its rank. Encoding starts with one token for each
// character of the word, or for each byte in a byte-level model. It then repeatedly applies the
// merge of the lowest rank, at its leftmost place, until none applies. So "abb" above goes from [a,
// b, b] to [ab, b]. With the tokens in a linked list and the candidate merges in a heap, a word of
// n characters takes O(n log n) time. Words recur, so the tokens of short ones are cached.
//
// encoder.h describes how a text is split into words.
#ifndef BATON_LM_TEXT_BPE_H_
#define BATON_LM_TEXT_BPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/text/piece.h"

namespace baton::lm::internal {

using Vocabulary = absl::flat_hash_map<std::string, int32_t>;

// A character that is not in the vocabulary becomes byte tokens if `byte_fallback` provides them.
// Otherwise it is an error with `refuse_missing`, or becomes the `unknown` token, or is dropped.
struct BpeOptions {
  // Whether the word is read as bytes, which the vocabulary spells as in byte_spelling.h.
  bool byte_level = false;
  // Whether a word that is in the vocabulary becomes that one token, without any merging.
  bool ignore_merges = false;
  // Whether a missing character may be written as byte tokens, such as "<0x0A>".
  bool byte_fallback = false;
  std::optional<std::string> unknown;
  // Whether a run of unknown tokens becomes one.
  bool fuse_unknown = false;
  // Whether a byte without a token is an error.
  bool refuse_missing = false;
};

class Bpe {
 public:
  struct Token {
    int32_t id;
    int32_t begin, end;  // The token's byte range within the word.
  };

  // The tokens of recent words, in bounded memory, and scratch space for `Encode`. Each thread
  // needs its own.
  class Cache {
    friend class Bpe;

    absl::flat_hash_map<std::string, std::pair<uint32_t, uint32_t>> words_;  // Start and count.
    std::vector<Token> tokens_;
    std::vector<Token> word_;
    std::vector<int32_t> before_, after_;
    std::vector<uint64_t> heap_;
  };

  Bpe() = default;
  Bpe(Vocabulary vocabulary, BpeOptions options);

  // Appends a merge, with a lower priority than all earlier ones. Returns `InvalidArgument` if the
  // vocabulary lacks `left`, `right` or their concatenation.
  absl::Status AddMerge(const std::string& left, const std::string& right);

  // Returns the tokens of `word`, which are valid until `cache` is next used.
  absl::StatusOr<std::span<const Token>> Encode(std::string_view word, Cache& cache) const;

  // Returns true only if no merge can cross `seam`, so that any word cut there has the tokens of
  // its two halves.
  bool Separates(Seam seam) const;

  // Returns the size of a prefix of `word` that can be encoded alone. A SentencePiece tokenizer
  // treats a whole text as one word, and only its parts recur often enough to be worth caching.
  size_t FirstPart(std::string_view word) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    uint32_t rank;
    int32_t id;
  };

  absl::Status StartWord(std::string_view word, std::vector<Token>& tokens) const;
  void ApplyMerges(Cache& cache) const;
  bool SeparatesUnits(std::string_view left, std::string_view right) const;
  int32_t Find(std::string_view token) const;  // Returns the id, or -1.

  Vocabulary vocabulary_;
  BpeOptions options_;
  // For each byte, the id of the character that is just that byte, or -1.
  std::array<int32_t, 256> byte_ids_{};
  // For each byte, the id of its byte token, such as "<0x00>", or -1.
  std::array<int32_t, 256> fallback_ids_{};
  bool complete_fallback_ = false;
  bool distinct_ids_ = true;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  uint32_t next_rank_ = 0;
  // For each merge, the last character of its left token and the first of its right token.
  absl::flat_hash_set<std::pair<char32_t, char32_t>> joined_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_BPE_H_
