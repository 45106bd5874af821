// The frequencies of rotary positions (RoPE), from either spelling of a config.
//
//   nn::Attention attention({.heads = 9, .frequencies = lm::RopeFrequencies(config, 64)});
#ifndef BATON_LM_MODELS_ROPE_H_
#define BATON_LM_MODELS_ROPE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/lm/models/config.h"

namespace baton::lm {

// fp32 [head_size / 2]: theta^(-2i / head_size), with "linear" or "llama3" scaling if the config
// has it. Refuses any other scaling, an odd head size, and rotating only part of a head.
at::Tensor RopeFrequencies(Config& config, int64_t head_size, double default_theta = 10'000);

}  // namespace baton::lm

#endif  // BATON_LM_MODELS_ROPE_H_
