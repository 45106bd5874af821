// Refusing a run that cannot work, before it starts any process or allocates any weight.
//
//   ABSL_RETURN_IF_ERROR(CheckFitsThisMachine(start, job, ranks, context));
#ifndef BATON_LM_INTERNAL_PREFLIGHT_H_
#define BATON_LM_INTERNAL_PREFLIGHT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "baton/lm/internal/start.h"
#include "baton/loop/job/flags.h"

namespace baton::lm::internal {

// Fails if there are more stages than layers.
absl::Status CheckStages(const Model& model, const loop::JobOptions& job);

// Fails if the model cannot be split over the tensor ranks.
absl::Status CheckTensorRanks(const Model& model, const loop::JobOptions& job);

// Fails if even a lower bound on the memory of all the ranks is more than the machine has.
absl::Status CheckFitsThisMachine(const Start& start, const loop::JobFlags& flags, int ranks,
                                  int64_t context);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_PREFLIGHT_H_
