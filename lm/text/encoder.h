// Turns text into token ids, in five stages: extract the added tokens, normalize the text between
// them, extract the added tokens that are matched after normalization, pre-tokenize the rest into
// words, and apply BPE to each word.
//
//   ABSL_ASSIGN_OR_RETURN(const auto encoder, Encoder::Create(std::move(rules)));
//   ABSL_RETURN_IF_ERROR(encoder->Encode(text, {}, text.size(), ids, nullptr));
//
// To encode a long text in parallel, `FindCut` finds places where it can be divided without
// changing any id. It judges a place by the two characters beside it, a `Seam`: each stage is asked
// in turn whether it would treat the two halves as it treats the whole.
#ifndef BATON_LM_TEXT_ENCODER_H_
#define BATON_LM_TEXT_ENCODER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/text/added_tokens.h"
#include "baton/lm/text/bpe.h"
#include "baton/lm/text/piece.h"
#include "baton/lm/text/steps.h"

namespace baton::lm::internal {

// What a tokenizer's files say about encoding.
struct EncoderRules {
  std::map<std::string, AddedToken> added;
  // The normalizer's steps, which never split a piece, and then the pre-tokenizer's.
  std::vector<Step> steps;
  size_t normalizer_steps = 0;  // How many of `steps` are the normalizer's.
  Bpe bpe;
};

// A place where encoding can start, and give the ids that one pass over the whole text gives.
struct Cut {
  size_t at = 0;
  size_t continued_steps = 0;  // See `Piece::continued_steps`.
};

// Safe to use from many threads.
class Encoder {
 public:
  static absl::StatusOr<std::unique_ptr<const Encoder>> Create(EncoderRules rules);
  ~Encoder();

  // Appends to `ids` the tokens of `text` from `start` up to `end`, which is a later cut or the end
  // of the text. Unless `offsets` is null, appends each token's byte range to it, widened to whole
  // characters.
  absl::Status Encode(std::string_view text, Cut start, size_t end, std::vector<int32_t>& ids,
                      std::vector<Span>* offsets) const;

  // Returns the first cut at or after byte `from`, or else the end of the text.
  Cut FindCut(std::string_view text, size_t from) const;

 private:
  struct Workspace;
  class Pass;

  explicit Encoder(EncoderRules rules);

  // Returns the `continued_steps` of a cut at `seam`, or nothing if a cut there is not safe.
  std::optional<size_t> Judge(Seam seam) const;

  EncoderRules rules_;
  AddedTokens raw_tokens_, normalized_tokens_;
  bool always_tracks_ = false;  // Whether the ids themselves depend on exact origins.

  // Each call borrows a workspace, so threads share no cache and meet only on this short lock.
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_ENCODER_H_
