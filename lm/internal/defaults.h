// The defaults of the trainer's flags, which depend on the model, the data and the machine.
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

// Returns the defaults of the job's flags. `data` is null until the data has been opened.
loop::JobFlagDefaults JobDefaults(const TrainerFlags& flags, const TrainerProgram& program,
                                  const Dataset* data);

int64_t DefaultContext(const TrainerFlags& flags, const Architecture& model);

// Returns the default of `--precision`. A run that resumes from `--out` keeps its precision.
// Otherwise it is the faster of "fp32" and "bf16" on `gpu`, or on the CPU if there is no GPU.
std::string ChoosePrecision(const Start& start, const loop::JobFlags& flags,
                            const std::optional<Gpu>& gpu);

// Whether the model or its adapter has dropout.
bool HasDropout(const Start& start);

// Returns the default of `--microbatch`: enough rows for efficient matrix products, but few enough
// to keep all `ranks` busy, and to fit in `gpu` at `context` tokens each. An automatic layout takes
// care of the last two itself.
int64_t ChooseMicrobatch(const Start& start, const Rows& rows, int64_t context,
                         const loop::JobOptions& job, int ranks, const std::optional<Gpu>& gpu);

// Returns the defaults as a table for `--help`.
std::string DescribeDefaults(const TrainerProgram& program);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_DEFAULTS_H_
