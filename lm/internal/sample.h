// A little text from the trained model, to end a run with.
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

// The start of the first held-out row, or for a chat all before its first reply, and how the model
// goes on. It is safe to print. Every rank of a replica calls this, and gets the same.
absl::StatusOr<std::string> Sample(const Run& run, dist::Pipeline& pipeline, int64_t tokens);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_SAMPLE_H_
