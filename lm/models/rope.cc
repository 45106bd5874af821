#include "baton/lm/models/rope.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/pow.h>

#include <numbers>

namespace baton::lm {
namespace {

// Llama 3 slows the frequencies that turn few times within its original context, keeps those that
// turn often, and blends between the two.
at::Tensor Llama3Scaled(const at::Tensor& frequencies, Config& config, Config& rope) {
  for (const char* key : {"factor", "low_freq_factor", "high_freq_factor"}) {
    if (rope.Raw(key).is_null()) rope.Refuse(key, "llama3 scaling needs it");
  }
  const double factor = rope.Positive("factor", 1);
  const double low = rope.Positive("low_freq_factor", 1);
  const double high = rope.Positive("high_freq_factor", 4);
  if (high <= low) rope.Refuse("high_freq_factor", "it must be above low_freq_factor");
  constexpr char kOriginal[] = "original_max_position_embeddings";
  const int64_t original =
      config.Size(kOriginal, rope.Size(kOriginal, config.Size("max_position_embeddings", 2048)));
  const at::Tensor turns = frequencies.mul(static_cast<double>(original) / (2 * std::numbers::pi));
  const at::Tensor kept = turns.sub(low).div(high - low).clamp(0, 1);
  return frequencies.mul(kept.add(kept.neg().add(1).div(factor)));
}

}  // namespace

at::Tensor RopeFrequencies(Config& config, int64_t head_size, double default_theta) {
  if (head_size % 2 != 0) config.Refuse("head_dim", "RoPE needs heads of an even size");
  Config rope =
      config.Section(config.Raw("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  config.Expect("partial_rotary_factor", {1, nullptr});
  config.Expect("rope_interleaved", {false, nullptr});
  rope.Expect("partial_rotary_factor", {1, nullptr});
  for (const char* kind : {"full_attention", "sliding_attention"}) {
    if (rope.Has(kind)) rope.Refuse(kind, "RoPE that differs by layer is not implemented");
  }
  const double theta = rope.Positive("rope_theta", config.Positive("rope_theta", default_theta));
  // In fp32 and in this order, as `transformers` rounds them.
  at::Tensor frequencies =
      at::pow(theta, at::arange(0, head_size + 1, 2, at::kFloat).slice(0, 0, -1).div(head_size))
          .reciprocal();

  const char* key = rope.Has("rope_type") ? "rope_type" : "type";
  const nlohmann::json& type = rope.Raw(key);
  if (type == "llama3") return Llama3Scaled(frequencies, config, rope);
  if (type == "linear") {
    if (rope.Raw("factor").is_null()) rope.Refuse("factor", "linear scaling needs it");
    return frequencies.div(rope.Positive("factor", 1));
  }
  if (!type.is_null() && type != "default") {
    rope.Refuse(key, "only default, linear and llama3 are implemented");
  }
  return frequencies;
}

}  // namespace baton::lm
