// Text, token files and chats as the rows that a language model trains on.
//
//   ABSL_ASSIGN_OR_RETURN(const auto data,
//                         lm::Dataset::Open("chats.jsonl", &tokenizer, {.context = 512}));
//   return job.Run(data.training->Batches({.shuffle_seed = 7}));
//
// Tokens are memory-mapped, so the data may be larger than memory. What needs tokenizing is done
// once on each machine, on every core, into the user's cache folder.
#ifndef BATON_LM_DATA_DATASET_H_
#define BATON_LM_DATA_DATASET_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/lm/text/tokenizer.h"
#include "baton/loop/job/data.h"

namespace baton::lm {

// A target that adds nothing to the loss.
inline constexpr int64_t kIgnoredTarget = -100;

struct RowOrder {
  // Gives each epoch a new order. Default: the order of the data.
  std::optional<uint64_t> shuffle_seed;
};

// Rows of at most `context` tokens. Only Baton derives from this, so it may gain methods.
class Rows {
 public:
  virtual ~Rows() = default;

  virtual int64_t size() const = 0;

  // Sample s is a row of epoch s / size(), which must not be 0. A batch has int64 tensors of shape
  // [samples, length], padded to its longest row:
  //   "input"      the tokens;
  //   "target"     the token after each, or `kIgnoredTarget`;
  //   "positions"  each token's place in its own document, so 0 where one starts. It has no
  //                elements if every row holds one document.
  virtual loop::Batches Batches(const RowOrder& order) const = 0;

  // The tokens of those samples' inputs that are not padding.
  virtual int64_t CountInputTokens(const RowOrder& order, int64_t begin, int64_t end) const = 0;
};

struct DatasetOptions {
  // The most tokens in a row. Must be positive.
  int64_t context = 128;
  // Whether short records share a row, without seeing each other.
  bool pack = true;
  // The share of the tokens or records, at the end, that is held out for validation.
  double valid_fraction = 0;
  // Whether the tokens after a text's last whole row make a shorter row, as evaluation wants.
  bool keep_remainder = false;
};

struct Dataset {
  // `path` is a text; JSON Lines of texts or chats; either as gzip or zstd; a token file; or a
  // folder of one kind. Without a `tokenizer`, text is read as bytes.
  //
  // An error about a record names its file, line and cause. Fails if no row is left to train on.
  static absl::StatusOr<Dataset> Open(const std::filesystem::path& path, const Tokenizer* tokenizer,
                                      const DatasetOptions& options);

  std::shared_ptr<const Rows> training;
  std::shared_ptr<const Rows> validation;  // May have no rows.
  // Whether the rows are made of JSON Lines records, and whether any of those is a chat.
  bool records = false;
  bool chats = false;
  int64_t largest_token = 0;
  // Depends on the tokens and their masks, and not on where they are stored or how they are cut.
  std::string fingerprint;
  // Lines for people: how much there is, and what was skipped or cut short.
  std::string summary;
};

// Whether `path` holds tokens already, so that `Dataset::Open` needs no tokenizer for it.
bool HoldsTokens(const std::filesystem::path& path);

}  // namespace baton::lm

#endif  // BATON_LM_DATA_DATASET_H_
