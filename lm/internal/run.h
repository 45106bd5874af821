// Everything that a run's flags decide: its model, its data and its job.
//
//   ABSL_ASSIGN_OR_RETURN(const Run run, PrepareRun(flags, program, /*launched=*/nullptr));
//   auto job =
//       loop::Job::Create(world, run.layers, TokenLoss, run.job.make_optimizer, run.job.job);
#ifndef BATON_LM_INTERNAL_RUN_H_
#define BATON_LM_INTERNAL_RUN_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "baton/lm/data/dataset.h"
#include "baton/lm/internal/start.h"
#include "baton/lm/internal/trainer_flags.h"
#include "baton/lm/trainer.h"
#include "baton/loop/job/flags.h"
#include "baton/module/layers.h"

namespace baton::lm::internal {

struct Run {
  TrainerFlags flags;
  Start start;
  int64_t context = 0;
  Dataset data;  // Its validation rows are those of `--valid_data`, if that is given.
  loop::JobFlags job;
  module::Layers layers;  // With LoRA, the layers are frozen and have the adapter added.
  loop::Batches batches;
};

// Reads the job's flags before the data is known. The layout and the world options in the result
// are final, though `CountProcesses` may add replicas.
absl::StatusOr<loop::JobFlags> ReadEarlyJobFlags(const TrainerFlags& flags,
                                                 const TrainerProgram& program);

// Opens the model and the data, and settles the job's options. It checks all that it can without
// ranks, the cheapest checks first, and changes nothing in `--out`. Only the first call on a
// machine does slow work, such as downloading and tokenizing. `launched` is this rank's world, or
// null if all the ranks are yet to start, and will start on this machine.
absl::StatusOr<Run> PrepareRun(const TrainerFlags& flags, const TrainerProgram& program,
                               const dist::World* launched);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_RUN_H_
