// What the trainer uses where a flag is not given, which depends on the model, the data and the
// machine.
//
//   ABSL_ASSIGN_OR_RETURN(run.job, loop::ReadJobFlags(JobDefaults(flags, program, &run.data)));
#ifndef BATON_LM_INTERNAL_DEFAULTS_H_
#define BATON_LM_INTERNAL_DEFAULTS_H_

#include <cstdint>
#include <string>

#include "baton/lm/data/dataset.h"
#include "baton/lm/internal/start.h"
#include "baton/lm/internal/trainer_flags.h"
#include "baton/lm/trainer.h"
#include "baton/loop/job/flags.h"

namespace baton::lm::internal {

// `data` is null before it is known.
loop::JobFlagDefaults JobDefaults(const TrainerFlags& flags, const TrainerProgram& program,
                                  const Dataset* data);

int64_t DefaultContext(const TrainerFlags& flags, const Architecture& model);

// The precision of the run in `--out` if that resumes, and otherwise the faster on this machine.
std::string ChoosePrecision(const Start& start, const loop::JobFlags& flags);

// Enough rows for efficient matrix products, but few enough to keep all `ranks` busy.
int64_t ChooseMicrobatch(const Start& start, const Rows& rows, const loop::JobOptions& job,
                         int ranks);

// As a table for `--help`.
std::string DescribeDefaults(const TrainerProgram& program);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_DEFAULTS_H_
