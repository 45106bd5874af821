// GPT-2's byte-level BPE: text to the tokens that `transformers` gives, and back.
//
//   Tokenizer tokenizer(vocabulary);
//   std::vector<int32_t> tokens;
//   ABSL_RETURN_IF_ERROR(tokenizer.Encode("Hello", [&](int32_t id) { tokens.push_back(id); }));
#ifndef BATON_EXAMPLES_GPT_TOKENIZER_H_
#define BATON_EXAMPLES_GPT_TOKENIZER_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/examples/gpt/vocabulary.h"

namespace gpt {

// For one thread, since it remembers the words that it has seen. The vocabulary must outlive it.
class Tokenizer {
 public:
  using Sink = absl::FunctionRef<void(int32_t id)>;

  explicit Tokenizer(const Vocabulary& vocabulary);
  ~Tokenizer();

  // Each byte that is not part of well-formed UTF-8 becomes a token of its own, so nothing is lost.
  // Fails if the vocabulary has no token for one of the bytes.
  absl::Status Encode(std::string_view text, Sink sink);

 private:
  class Splitter;
  using Word = absl::InlinedVector<int32_t, 4>;

  absl::Status EncodeAroundAdded(std::string_view text, bool normalized, Sink sink);
  absl::Status EncodePlain(std::string_view text, Sink sink);
  absl::Status EncodeWord(std::string_view word, Sink sink);

  const Vocabulary& vocabulary_;
  std::unique_ptr<Splitter> splitter_;
  // By first byte, the longest first.
  std::array<std::vector<const std::pair<const std::string, AddedToken>*>, 256> added_;
  absl::flat_hash_map<std::string, Word> words_;
};

// The tokens' bytes, which need not be UTF-8. An unknown id gives U+FFFD.
std::string Decode(const Vocabulary& vocabulary, const std::vector<int64_t>& tokens);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_TOKENIZER_H_
