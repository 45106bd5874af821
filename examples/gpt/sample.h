// Generating text with a trained pipeline.
#ifndef BATON_EXAMPLES_GPT_SAMPLE_H_
#define BATON_EXAMPLES_GPT_SAMPLE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/pipeline.h"

namespace gpt {

// `tokens` and `count` more, each drawn from the first `choices` ids given the last `context`.
// Every rank of a replica calls this, and draws the same.
absl::StatusOr<std::vector<int64_t>> Generate(baton::dist::Pipeline& pipeline,
                                              std::vector<int64_t> tokens, int64_t count,
                                              int64_t context, int64_t choices, uint64_t seed);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_SAMPLE_H_
