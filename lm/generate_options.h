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
  int64_t max_tokens = 256;
  // Divides the logits. Default: 0, which always takes the likeliest token.
  double temperature = 0;
  // Draws among this many of the likeliest tokens. Default: 0, for all.
  int64_t top_k = 0;
  // Then among the fewest whose probabilities add up to this.
  double top_p = 1;
  uint64_t seed = 0;
  // Generation stops after any of these.
  std::vector<int32_t> end_tokens;
  // Called with the new tokens so far, whenever one is added. Returning false stops generation.
  std::function<bool(const std::vector<int32_t>& tokens)> on_token;
};

}  // namespace baton::lm

#endif  // BATON_LM_GENERATE_OPTIONS_H_
