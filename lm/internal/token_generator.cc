#include "baton/lm/internal/token_generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"

namespace baton::lm::internal {
namespace {

// Samples a token from `logits`, an fp32 CPU tensor of shape [choices]. Temperature, top-k and
// top-p apply in that order.
absl::StatusOr<int32_t> Draw(const at::Tensor& logits, const GenerateOptions& options,
                             const at::Generator& generator) {
  const auto [top, likeliest] = logits.max(0);
  if (!std::isfinite(top.item<double>())) {
    return absl::InternalError("the model's logits are not finite");
  }
  if (options.temperature == 0) return likeliest.item<int32_t>();
  // Subtracting the largest logit first prevents overflow, however low the temperature.
  const at::Tensor scores = logits.sub(top).to(at::kDouble).div(options.temperature).to(at::kFloat);
  if (options.top_k == 0 && options.top_p == 1) {
    return scores.softmax(0).multinomial(1, false, generator).item<int32_t>();
  }
  const int64_t all = scores.size(0);
  const auto [best, ids] = scores.topk(options.top_k > 0 ? std::min(options.top_k, all) : all);
  const at::Tensor chances = best.softmax(0);
  const auto short_of_p = chances.cumsum(0).lt(options.top_p).sum().item<int64_t>();
  const at::Tensor drawn = chances.slice(0, 0, short_of_p + 1).multinomial(1, false, generator);
  return ids[drawn.item<int64_t>()].item<int32_t>();
}

}  // namespace

TokenGenerator::TokenGenerator(const module::Stack& stack, Forward forward,
                               const TokenGeneratorOptions& options)
    : forward_(std::move(forward)), options_(options) {
  for (int layer = 0; options.cache && layer < stack.layers().size(); ++layer) {
    if (stack.module(layer) == nullptr) continue;
    for (const auto& module : stack.module(layer)->modules()) {
      if (auto attention = std::dynamic_pointer_cast<nn::Attention>(module)) {
        attentions_.push_back(std::move(attention));
      }
    }
  }
}

TokenGenerator::~TokenGenerator() {
  for (const auto& attention : attentions_) attention->KeepCached(std::nullopt);
}

absl::StatusOr<at::Tensor> TokenGenerator::NextLogits(std::span<const int32_t> tokens) {
  // cuDNN's attention builds a plan for each new length, which costs far more than a token does.
  const absl::Cleanup restore = [enabled = at::globalContext().userEnabledCuDNNSDP()] {
    at::globalContext().setSDPUseCuDNN(enabled);
  };
  at::globalContext().setSDPUseCuDNN(false);
  // The last token always runs, since its logits are not cached.
  cached_.erase(std::ranges::mismatch(cached_, tokens.first(tokens.size() - 1)).in1, cached_.end());
  if (!options_.cache) cached_.clear();
  for (const auto& attention : attentions_) attention->KeepCached(std::ssize(cached_));
  // A long prompt goes in parts, which bounds the activations and the attention mask.
  const size_t most = options_.cache ? 512 : tokens.size();
  at::Tensor logits;
  while (cached_.size() < tokens.size()) {
    const int64_t begin = std::ssize(cached_);
    const auto part = tokens.subspan(begin, std::min(most, tokens.size() - begin));
    module::Values inputs;
    inputs.positional = {at::tensor(std::vector<int64_t>(part.begin(), part.end())).unsqueeze(0)};
    inputs.named = {{"positions", at::arange(begin, begin + std::ssize(part)).unsqueeze(0)},
                    {"target", at::empty({0}, at::kLong)}};
    ABSL_ASSIGN_OR_RETURN(const module::Values outputs, forward_(std::move(inputs)));
    logits = outputs.positional.at(0)[0];
    cached_.insert(cached_.end(), part.begin(), part.end());
  }
  return logits.slice(0, 0, options_.choices).to(at::kCPU, at::kFloat);
}

absl::StatusOr<std::vector<int32_t>> TokenGenerator::Generate(std::vector<int32_t> prompt,
                                                              const GenerateOptions& options) {
  const at::Generator generator = at::detail::createCPUGenerator(options.seed);
  std::vector<int32_t> text = std::move(prompt);
  std::vector<int32_t> added;
  while (std::ssize(added) < options.max_tokens) {
    const int64_t seen = std::min<int64_t>(std::ssize(text), options_.context);
    ABSL_ASSIGN_OR_RETURN(const at::Tensor logits, NextLogits(std::span(text).last(seen)));
    ABSL_ASSIGN_OR_RETURN(const int32_t next, Draw(logits, options, generator));
    text.push_back(next);
    added.push_back(next);
    if (options.on_token && !options.on_token(added)) break;
    if (std::ranges::count(options.end_tokens, next) > 0) break;
  }
  return added;
}

}  // namespace baton::lm::internal
