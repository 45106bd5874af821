// Turns text, token files and chats into the rows of tokens that a language model trains on.
//
//   ABSL_ASSIGN_OR_RETURN(const auto data,
//                         lm::Dataset::Open("chats.jsonl", &tokenizer, {.context = 512}));
//   return job.Run(data.training->Batches({.shuffle_seed = 7}));
//
// Text and token files are one stream of tokens, which is cut into rows of `context` tokens. In
// JSON Lines each record is a document of its own, and short ones are packed into shared rows, as
// row_plan.h explains.
//
// Tokens are memory-mapped, so the data may be larger than memory. Tokenizing is done once on each
// machine, on every core, and the result is kept in the user's cache folder.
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

// The order in which rows are read.
struct RowOrder {
  // If set, each epoch is shuffled in a new order that this seed decides. Default: the order of the
  // data.
  std::optional<uint64_t> shuffle_seed;
};

// A fixed set of rows, each of at most `DatasetOptions::context` tokens. Only Baton derives from
// this class, so it may gain methods.
class Rows {
 public:
  virtual ~Rows() = default;

  // The number of rows, which is the number of samples in an epoch.
  virtual int64_t size() const = 0;

  // Returns a function that makes the batch of any range of samples. Sample s is a row of epoch
  // s / size(), so size() must not be 0. The function shares ownership of the rows. It throws if
  // there are none, or if a file of tokens has changed while in use.
  //
  // A batch has int64 tensors of shape [samples, length], padded to its longest row:
  //   "input"      the tokens;
  //   "target"     the token after each, or `kIgnoredTarget` where the loss does not cover it;
  //   "positions"  each token's place in its own document, so 0 where one starts. This tensor has
  //                no elements if every row holds one document.
  virtual loop::Batches Batches(const RowOrder& order) const = 0;

  // Returns the number of input tokens, not counting padding, in the samples [begin, end). Throws
  // if that range is not empty and size() is 0.
  virtual int64_t CountInputTokens(const RowOrder& order, int64_t begin, int64_t end) const = 0;
};

struct DatasetOptions {
  // The most tokens in a row. Must be positive.
  int64_t context = 128;
  // Whether short JSON Lines records share a row. They do not attend to each other.
  bool pack = true;
  // The fraction of the tokens or records, at the end of the data, that is held out for validation.
  // Must be at least 0 and below 1.
  double valid_fraction = 0;
  // Whether the tokens after the last whole row of a text or token file make one shorter row, as
  // evaluation wants. Otherwise they are dropped.
  bool keep_remainder = false;
};

// The training and validation rows of one file or folder, and facts about them.
struct Dataset {
  // Opens the data at `path`, and tokenizes it unless the cache already has its tokens. `path` is a
  // text file or JSON Lines of texts or chats, either of which may be compressed with gzip or zstd;
  // a token file; or a folder of one of these kinds. If `tokenizer` is null, each byte of text is a
  // token.
  //
  // Errors:
  // - `InvalidArgument` for an option out of range, a file or record of no supported form, or data
  //   that leaves no row to train on. An error about a record names its file, line and cause.
  // - `FailedPrecondition` for a chat if the tokenizer has no chat template.
  // - `DataLoss` for a damaged compressed file or cache entry.
  // - The errors of `Tokenizer::Encode` and `ChatTemplate`.
  // - The system's error, such as `NotFound`, if a file cannot be read or written.
  static absl::StatusOr<Dataset> Open(const std::filesystem::path& path, const Tokenizer* tokenizer,
                                      const DatasetOptions& options);

  std::shared_ptr<const Rows> training;
  std::shared_ptr<const Rows> validation;  // May have no rows.
  // Whether the rows are made of JSON Lines records, and whether any of those is a chat.
  bool records = false;
  bool chats = false;
  // The largest token id in the data, which must be below the model's vocabulary size.
  int64_t largest_token = 0;
  // Identifies the data, so that a resumed run can tell if it has changed. It depends on the tokens
  // and their loss masks, and not on where they are stored or how they are cut into rows.
  std::string fingerprint;
  // Lines to show the user: how much data there is, and what was skipped or truncated.
  std::string summary;
};

// Whether `path` holds tokens already, so that `Dataset::Open` needs no tokenizer for it. If `path`
// is missing or cannot be read as data, the answer goes by its extension: .bin, .npy or .idx.
bool HoldsTokens(const std::filesystem::path& path);

}  // namespace baton::lm

#endif  // BATON_LM_DATA_DATASET_H_
