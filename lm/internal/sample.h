// Generates a little text from the trained model, to show at the end of a run.
//
//   ABSL_ASSIGN_OR_RETURN(const std::string text, Sample(run, *job.pipeline(), /*tokens=*/50));
#ifndef BATON_LM_INTERNAL_SAMPLE_H_
#define BATON_LM_INTERNAL_SAMPLE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/lm/internal/run.h"

namespace baton::lm::internal {

// Returns a prompt and up to `tokens` tokens of the model's continuation, as text that is safe to
// print. The prompt is the start of the first validation row, or of the first training row if there
// is none. For a chat, it is everything before the first reply. Every rank of a replica must call
// this, and all get the same text.
absl::StatusOr<std::string> Sample(const Run& run, dist::Pipeline& pipeline, int64_t tokens);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_SAMPLE_H_
