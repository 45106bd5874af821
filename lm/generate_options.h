// How the next tokens are chosen, and when to stop.
//
//   const lm::GenerateOptions options = {.max_tokens = 64, .temperature = 0.7, .top_p = 0.9};
#ifndef BATON_LM_GENERATE_OPTIONS_H_
#define BATON_LM_GENERATE_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <vector>

namespace baton::lm {

struct GenerateOptions {
  // The most new tokens to generate.
  int64_t max_tokens = 256;
  // The logits are divided by this before sampling. Must not be negative. Default: 0, which always
  // takes the likeliest token, and ignores `top_k`, `top_p` and `seed`.
  double temperature = 0;
  // Samples among only this many of the likeliest tokens. Default: 0, for all.
  int64_t top_k = 0;
  // Of the tokens that `top_k` leaves, samples among only the fewest likeliest ones whose
  // probabilities add up to this. Must be from 0 to 1.
  double top_p = 1;
  // Seeds the sampling, afresh in each call.
  uint64_t seed = 0;
  // Generation stops after any of these tokens.
  std::vector<int32_t> end_tokens;
  // Called with the new tokens so far, whenever one is added. Returning false stops generation.
  std::function<bool(const std::vector<int32_t>& tokens)> on_token;
};

}  // namespace baton::lm

#endif  // BATON_LM_GENERATE_OPTIONS_H_
