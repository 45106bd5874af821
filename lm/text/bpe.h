// Byte-pair encoding of one word.
//
//   Bpe bpe({{"a", 0}, {"b", 1}, {"ab", 2}}, {.byte_level = true});
//   ABSL_RETURN_IF_ERROR(bpe.AddMerge("a", "b"));
//   Bpe::Cache cache;
//   ABSL_ASSIGN_OR_RETURN(const auto tokens, bpe.Encode("abb", cache));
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

// A character that has no token becomes byte tokens, or else the unknown token, or else nothing.
struct BpeOptions {
  bool byte_level = false;     // Whether a word's characters are the spellings of its bytes.
  bool ignore_merges = false;  // Whether a word that is in the vocabulary is that token.
  bool byte_fallback = false;
  std::optional<std::string> unknown;
  bool fuse_unknown = false;    // Whether a run of unknown tokens is one.
  bool refuse_missing = false;  // Whether a byte without a token is an error.
};

class Bpe {
 public:
  struct Token {
    int32_t id;
    int32_t begin, end;  // Its bytes within the word.
  };

  // One thread's recent words, in bounded memory, and its room to work.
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

  // Earlier merges are applied first.
  absl::Status AddMerge(const std::string& left, const std::string& right);

  // The result is valid until `cache` is next used.
  absl::StatusOr<std::span<const Token>> Encode(std::string_view word, Cache& cache) const;

  // True only if the tokens of any word that holds `seam` are those of its two halves.
  bool Separates(Seam seam) const;

  // The size of a first part of `word` that can be encoded alone. SentencePiece makes one word of a
  // whole text, and it is the parts that recur.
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
  int32_t Find(std::string_view token) const;  // Or -1.

  Vocabulary vocabulary_;
  BpeOptions options_;
  std::array<int32_t, 256> byte_ids_{};      // Of each byte as a character of a word, or -1.
  std::array<int32_t, 256> fallback_ids_{};  // Of "<0x00>" and so on, or -1.
  bool complete_fallback_ = false;
  bool distinct_ids_ = true;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  uint32_t next_rank_ = 0;
  // The characters that meet in some merge.
  absl::flat_hash_set<std::pair<char32_t, char32_t>> joined_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_BPE_H_
