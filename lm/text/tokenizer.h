// A Hugging Face BPE tokenizer, of the byte-level or the SentencePiece kind: text to the ids that
// the `tokenizers` library gives, and back.
//
//   ABSL_ASSIGN_OR_RETURN(const auto tokenizer, lm::Tokenizer::Open("SmolLM2-135M/"));
//   ABSL_ASSIGN_OR_RETURN(const lm::Encoding encoding, tokenizer.Encode("Hello"));
//   std::cout << tokenizer.Decode(encoding.ids);
//
// A tokenizer is immutable, cheap to copy, and safe to use from many threads.
#ifndef BATON_LM_TEXT_TOKENIZER_H_
#define BATON_LM_TEXT_TOKENIZER_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::lm {

// The contents of small files, by their names within a folder.
using Files = std::map<std::string, std::string>;

struct EncodeOptions {
  // Whether the post-processor adds its tokens, such as BOS. A rendered chat has its own.
  bool add_special_tokens = true;
  // Whether to fill `Encoding::offsets`.
  bool offsets = false;
};

struct Encoding {
  std::vector<int32_t> ids;
  // For each id, the bytes [first, second) of the text, before normalization, that it stands for.
  // The range is empty for a token that the post-processor added.
  std::vector<std::pair<size_t, size_t>> offsets;
};

struct DecodeOptions {
  // Whether to leave out special tokens, such as the end of a turn.
  bool skip_special_tokens = false;
};

class Tokenizer {
 public:
  // Reads tokenizer.json, or else vocab.json and merges.txt, and the settings beside them.
  //
  // Errors: not found if the folder has none of these; unimplemented, naming the part, for another
  // kind of tokenizer; invalid argument for a damaged file.
  static absl::StatusOr<Tokenizer> Open(const std::filesystem::path& folder);

  // A tokenizer in which each byte below `size` is its own token.
  static Tokenizer Bytes(int64_t size = 256);

  // Each byte that is not part of well-formed UTF-8 is encoded by itself.
  absl::StatusOr<Encoding> Encode(std::string_view text, const EncodeOptions& options = {}) const;

  // Gives `sink` the ids of `Encode(text)` without special tokens, in order, a part at a time, with
  // the count of bytes done. It works on `threads` threads, in memory that does not grow with the
  // text. `sink` runs on the calling thread, and its error ends the work.
  absl::Status EncodeLong(
      std::string_view text, int threads,
      absl::FunctionRef<absl::Status(std::span<const int32_t> ids, size_t bytes_done)> sink) const;

  // The tokens' bytes, which need not be UTF-8. An unknown id gives U+FFFD.
  std::string Decode(std::span<const int32_t> ids, const DecodeOptions& options = {}) const;

  // One more than the largest id.
  int64_t size() const;

  // The id of `eos_token`, if there is one.
  std::optional<int32_t> end_of_text() const;

  // Whether `id` is an added token, such as "<|im_end|>", which is one token wherever it stands.
  bool IsAdded(int32_t id) const;

  // The text of each token that has a role, such as {"bos_token", "<s>"}.
  const std::map<std::string, std::string>& special_tokens() const;

  // The files that describe this tokenizer and its chat template to `transformers`.
  const Files& files() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton::lm

#endif  // BATON_LM_TEXT_TOKENIZER_H_
