// Computes the frequencies of rotary position embeddings (RoPE) from a model's config.
//
//   nn::Attention attention({.heads = 9, .frequencies = lm::RopeFrequencies(config, 64)});
#ifndef BATON_LM_MODELS_ROPE_H_
#define BATON_LM_MODELS_ROPE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/lm/models/config.h"

namespace baton::lm {

// Returns an fp32 tensor of shape [head_size / 2] whose element i is theta^(-2i / head_size), with
// "linear" or "llama3" scaling if the config asks for it. The settings may be under "rope_scaling"
// or "rope_parameters". theta is "rope_theta", there or at the top level, or else `default_theta`.
// `head_size` must be positive.
//
// Records an error in `config` for any other scaling, an odd head size, rotating only part of a
// head, interleaved RoPE, and settings that differ by layer.
at::Tensor RopeFrequencies(Config& config, int64_t head_size, double default_theta = 10'000);

}  // namespace baton::lm

#endif  // BATON_LM_MODELS_ROPE_H_
