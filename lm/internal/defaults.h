// What the trainer uses where a flag is not given, which depends on the model, the data and the
// machine.
//
//   ABSL_ASSIGN_OR_RETURN(run.job, loop::ReadJobFlags(JobDefaults(flags, program, &run.data)));
#ifndef BATON_LM_INTERNAL_DEFAULTS_H_
#define BATON_LM_INTERNAL_DEFAULTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "baton/lm/data/dataset.h"
#include "baton/lm/internal/gpus.h"
#include "baton/lm/internal/start.h"
#include "baton/lm/internal/trainer_flags.h"
#include "baton/lm/trainer.h"
#include "baton/loop/job/flags.h"

namespace baton::lm::internal {

// `data` is null before it is known.
loop::JobFlagDefaults JobDefaults(const TrainerFlags& flags, const TrainerProgram& program,
                                  const Dataset* data);

int64_t DefaultContext(const TrainerFlags& flags, const Architecture& model);

// The precision of the run in `--out` if that resumes, and otherwise the faster on `gpu`, or
// without one on this processor.
std::string ChoosePrecision(const Start& start, const loop::JobFlags& flags,
                            const std::optional<Gpu>& gpu);

// In the model or its adapter.
bool HasDropout(const Start& start);

// Enough rows for efficient matrix products, but few enough to keep all `ranks` busy, and to fit
// `gpu` at `context` tokens each. An automatic layout sees to the last two itself.
int64_t ChooseMicrobatch(const Start& start, const Rows& rows, int64_t context,
                         const loop::JobOptions& job, int ranks, const std::optional<Gpu>& gpu);

// As a table for `--help`.
std::string DescribeDefaults(const TrainerProgram& program);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_DEFAULTS_H_
