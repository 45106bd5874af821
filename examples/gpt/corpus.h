// Tokens from files, cut into the sequences that a language model trains on.
#ifndef BATON_EXAMPLES_GPT_CORPUS_H_
#define BATON_EXAMPLES_GPT_CORPUS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "baton/loop/job/job.h"

namespace gpt {

// The uint16 tokens of a `.bin` file, or else the bytes of a text file or of a folder of them.
absl::StatusOr<at::Tensor> ReadTokens(const std::filesystem::path& path, int64_t vocab);

// Sequence k is the inputs from token `k * context`, and the targets from one token later.
int64_t CountSequences(const at::Tensor& tokens, int64_t context);

// Steps take `batch` sequences each, in order, or with a seed in a new order on every pass.
baton::loop::Batches Sequences(at::Tensor tokens, int64_t context, int64_t batch,
                               std::optional<uint64_t> shuffle_seed);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_CORPUS_H_
