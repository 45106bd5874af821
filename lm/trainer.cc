#include "baton/lm/trainer.h"

#include <ATen/Parallel.h>

#include <iostream>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/dist/coordination.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/dist/main.h"
#include "baton/lm/internal/defaults.h"
#include "baton/lm/internal/export.h"
#include "baton/lm/internal/gpus.h"
#include "baton/lm/internal/run.h"
#include "baton/lm/internal/sample.h"
#include "baton/lm/text/utf8.h"
#include "baton/loop/job/job.h"
#include "baton/nn/internal/initialization.h"

namespace baton::lm {
namespace {

using internal::Printable;
using internal::Run;
using nn::internal::Initialization;

void Announce(const Run& run) {
  const loop::JobOptions& job = run.job.job;
  // An automatic layout announces its own microbatch.
  std::cerr << absl::StrCat(run.data.summary, "Using --precision=", job.precision,
                            " --batch=", job.batch,
                            job.auto_layout ? "" : absl::StrCat(" --microbatch=", job.microbatch),
                            " --threads=", at::get_num_threads(), "\n");
  if (!run.start.adapter) return;
  std::cerr << absl::StrCat("LoRA: ", base::FormatCount(run.start.adapter->CountWeights()),
                            " weights train in ", run.start.adapter->targets.size(),
                            " layers, and ", base::FormatCount(run.start.model.CountWeights()),
                            " are frozen\n");
}

absl::Status Fit(const Run& run, loop::Job& job) {
  // Drawing weights that a file then overwrites takes minutes for a large model.
  const nn::internal::InitializationScope scope(run.start.pretrained ? Initialization::kZeros
                                                                     : Initialization::kRandom);
  return job.Run(run.batches);
}

absl::Status Train(const dist::World& world, const Run& run, loop::Job& job) {
  const bool first = world.rank() == 0;
  if (first) Announce(run);
  const int64_t resumed_at = job.step();
  ABSL_RETURN_IF_ERROR(Fit(run, job));
  const bool trained = job.step() > resumed_at;

  // A kill may have come between the last checkpoint and the model.
  const absl::Status exported = base::Catching([&] {
    const bool writes = first && (trained || !internal::IsExported(job, run.flags, run.start));
    return writes ? internal::Export(job, run.flags, run.start) : absl::OkStatus();
  });
  ABSL_RETURN_IF_ERROR(dist::Rejoin(world.group(), exported));

  if (first && job.valid_loss() && job.exported_step() == job.step()) {
    std::cerr << absl::StrFormat("Validation loss %.3f\n", *job.valid_loss());
  }
  if (const int64_t tokens = run.flags.sample.value_or(run.flags.init.empty() ? 200 : 50);
      tokens > 0 && trained) {
    ABSL_ASSIGN_OR_RETURN(const std::string sample, internal::Sample(run, *job.pipeline(), tokens));
    if (first) std::cerr << absl::StrCat("Sample:\n", sample, "\n\n");
  }
  if (first) {
    std::cerr << absl::StrCat("The run is in ", Printable(job.folder().string()),
                              run.start.adapter ? ", the adapter in its adapter/" : "",
                              ", and the finished model in its model/\n");
  }
  return absl::OkStatus();
}

}  // namespace

int TrainerMain(int argc, char** argv, const TrainerProgram& program) {
  const auto operands = base::ParseCommandLine(
      argc, argv, absl::StrCat(program.usage, "\n\n", internal::DescribeDefaults(program)));
  const auto flags = internal::ReadTrainerFlags(operands, program.data);
  const absl::StatusOr<loop::JobFlags> early =
      flags.ok() ? internal::ReadEarlyJobFlags(*flags, program) : flags.status();
  const auto prepare = [&](const dist::World* launched) -> absl::StatusOr<Run> {
    ABSL_RETURN_IF_ERROR(early.status());
    return base::Catching([&] { return internal::PrepareRun(*flags, program, launched); });
  };

  // Without a launcher, faults are found before any rank starts, and the caches are filled for the
  // ranks. Under one, ranks join the job even to fail, so that only one of them says why.
  std::optional<absl::StatusOr<Run>> run;
  if (!internal::IsLaunched()) {
    run = prepare(nullptr);
    if (!run->ok()) return base::Report("train", run->status());
  }
  if (!early.ok()) {
    return dist::Main(argc, argv, 1, {}, [&](const dist::World&) { return early.status(); });
  }
  const auto rank_main = [&](const dist::World& world) -> absl::Status {
    ABSL_RETURN_IF_ERROR(early->SetUpRank(world));
    if (!run) run = prepare(&world);
    ABSL_RETURN_IF_ERROR(dist::Rejoin(world.group(), run->status()));
    const Run& ready = **run;
    ABSL_ASSIGN_OR_RETURN(loop::Job job,
                          loop::Job::Create(world, ready.layers, internal::TokenLoss,
                                            ready.job.make_optimizer, ready.job.job));
    const absl::Status status = base::Catching([&] { return Train(world, ready, job); });
    return dist::internal::AdviseOnGpuMemory(
        status, world.size(),
        internal::MemoryAdvice(ready.start, job.options(), ready.context, world.size()));
  };
  return dist::Main(argc, argv, internal::CountProcesses(*early, program), early->world, rank_main);
}

}  // namespace baton::lm
