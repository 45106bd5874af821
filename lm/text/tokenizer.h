// Converts text to token ids and back, with a Hugging Face byte-pair encoding (BPE) tokenizer of
// the byte-level or the SentencePiece kind. The ids are those that the `tokenizers` library gives.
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

// Maps the names of small files, relative to their folder, to their contents.
using Files = std::map<std::string, std::string>;

struct EncodeOptions {
  // Whether to add the tokens that the tokenizer's post-processor puts around a text, such as the
  // beginning-of-sequence token. Turn this off for a rendered chat, which already has them.
  bool add_special_tokens = true;
  // Whether to fill `Encoding::offsets`.
  bool offsets = false;
};

// The tokens of one text.
struct Encoding {
  std::vector<int32_t> ids;
  // For each id, the bytes [first, second) of the text, before normalization, that it stands for.
  // The range is empty for a token that the post-processor added. Filled only if
  // `EncodeOptions::offsets` is set.
  std::vector<std::pair<size_t, size_t>> offsets;
};

struct DecodeOptions {
  // Whether to leave out special tokens, such as the end of a turn.
  bool skip_special_tokens = false;
};

class Tokenizer {
 public:
  // Reads the tokenizer in `folder` from tokenizer.json, or else from vocab.json and merges.txt,
  // with the settings beside them, such as tokenizer_config.json.
  //
  // Errors:
  // - `NotFound` if the folder has neither tokenizer.json nor that pair of files.
  // - `Unimplemented`, naming the part, for another kind of tokenizer, such as WordPiece.
  // - `InvalidArgument` for a damaged file.
  // - The system's error for a file that cannot be read.
  static absl::StatusOr<Tokenizer> Open(const std::filesystem::path& folder);

  // Returns a tokenizer in which each byte below `size` is a token whose id is the byte's value.
  // `size` is clamped to [0, 256]. Encoding any other byte is an error.
  static Tokenizer Bytes(int64_t size = 256);

  // Returns the tokens of `text`, which need not be UTF-8: each byte that is not part of a
  // well-formed character is encoded by itself.
  //
  // Errors:
  // - `InvalidArgument` if the text needs a byte token or an unknown token that the vocabulary
  //   lacks, or has a word of over 1 GiB. A tokenizer that is not of GPT-2's kind and has no
  //   unknown token drops such a character instead, as `tokenizers` does.
  // - `ResourceExhausted` if one of the tokenizer's regular expressions is too expensive on the
  //   text.
  absl::StatusOr<Encoding> Encode(std::string_view text, const EncodeOptions& options = {}) const;

  // Encodes a long text on up to `threads` threads, in memory that does not grow with the text. The
  // ids are those that `Encode` gives with `add_special_tokens` off. `sink` receives them in order,
  // a part at a time, with the number of bytes of `text` encoded so far. It runs on the calling
  // thread.
  //
  // Stops at the first error, of encoding (see `Encode`) or of `sink`, and returns it.
  absl::Status EncodeLong(
      std::string_view text, int threads,
      absl::FunctionRef<absl::Status(std::span<const int32_t> ids, size_t bytes_done)> sink) const;

  // Returns the text of `ids`. It need not be valid UTF-8, since a token may hold part of a
  // character. An unknown id decodes to U+FFFD.
  std::string Decode(std::span<const int32_t> ids, const DecodeOptions& options = {}) const;

  // The size of the vocabulary: one more than the largest id.
  int64_t size() const;

  // The id of the end-of-text token, `eos_token`, if the tokenizer has one.
  std::optional<int32_t> end_of_text() const;

  // Whether `id` is an added token: one such as "<|im_end|>", which is matched whole before the
  // text is split into words.
  bool IsAdded(int32_t id) const;

  // Maps each role that has a token to that token's text, as in {"bos_token", "<s>"}.
  const std::map<std::string, std::string>& special_tokens() const;

  // The files that describe this tokenizer and its chat template to `transformers`. Write them to a
  // folder to save the tokenizer.
  const Files& files() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton::lm

#endif  // BATON_LM_TEXT_TOKENIZER_H_
