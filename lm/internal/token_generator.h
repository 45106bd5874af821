// Generation with a key/value cache, over one process's layers or a pipeline's.
//
//   TokenGenerator generator(stack, [&](module::Values in) { return stack.Forward(std::move(in));
//   }, {}); ABSL_ASSIGN_OR_RETURN(const auto tokens, generator.Generate(prompt, {.max_tokens =
//   20}));
#ifndef BATON_LM_INTERNAL_TOKEN_GENERATOR_H_
#define BATON_LM_INTERNAL_TOKEN_GENERATOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/lm/generate_options.h"
#include "baton/module/stack.h"
#include "baton/nn/attention.h"

namespace baton::lm::internal {

struct TokenGeneratorOptions {
  // The model sees at most this many of the latest tokens.
  int64_t context = INT64_MAX;
  // Only ids below this are sampled.
  int64_t choices = INT64_MAX;
  // Whether to use the key/value cache. Must be false for a model whose tokens interact outside
  // `nn::Attention`.
  bool cache = true;
};

// While a generator lives, the stack's attention modules keep a key/value cache, and must be used
// for nothing else. The cache outlasts a call, so a prompt that starts as the last text did costs
// only its new tokens.
class TokenGenerator {
 public:
  // Runs the whole model in evaluation mode, without gradients.
  using Forward = std::function<absl::StatusOr<module::Values>(module::Values)>;

  TokenGenerator(const module::Stack& stack, Forward forward, const TokenGeneratorOptions& options);
  TokenGenerator(const TokenGenerator&) = delete;
  TokenGenerator& operator=(const TokenGenerator&) = delete;
  ~TokenGenerator();

  // Returns the tokens that continue `prompt`, which must not be empty. Every rank of a pipeline
  // samples the same tokens.
  absl::StatusOr<std::vector<int32_t>> Generate(std::vector<int32_t> prompt,
                                                const GenerateOptions& options);

 private:
  absl::StatusOr<at::Tensor> NextLogits(std::span<const int32_t> tokens);

  Forward forward_;
  TokenGeneratorOptions options_;
  std::vector<std::shared_ptr<nn::Attention>> attentions_;
  std::vector<int32_t> cached_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_TOKEN_GENERATOR_H_
