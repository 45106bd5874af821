#include "baton/lm/internal/preflight.h"

#include <sys/sysinfo.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/units.h"
#include "baton/lm/internal/gpus.h"
#include "baton/module/stack.h"

namespace baton::lm::internal {

absl::Status CheckStages(const Model& model, const loop::JobOptions& job) {
  const int layers = model.architecture.layers.size();
  const int stages = job.pipeline * std::max(job.chunks, job.schedule == "zb_v" ? 2 : 1);
  if (stages <= layers) return absl::OkStatus();
  return base::UsageError(absl::StrCat("the model has fewer layers (", layers, ") than stages (",
                                       stages,
                                       "), counting its embedding and its head. Lower --pipeline "
                                       "or --chunks: the most stages that work is ",
                                       layers));
}

absl::Status CheckTensorRanks(const Model& model, const loop::JobOptions& job) {
  const absl::Status status =
      module::internal::CheckTensorSplit(model.architecture.layers, job.tensor_parallel);
  return status.ok() ? status : base::UsageError(status.message());
}

absl::Status CheckFitsThisMachine(const Start& start, const loop::JobFlags& flags, int ranks,
                                  int64_t context) {
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0) return absl::OkStatus();
  const auto real = [](auto count) { return static_cast<double>(count); };
  const double available = real(machine.totalram + machine.totalswap) * machine.mem_unit;

  const Architecture& model = start.model.architecture;
  const loop::JobOptions& job = flags.job;
  const double replicas = flags.data_parallel.value_or(1);
  constexpr double kLeastProcess = 64 << 20;
  double needed = kLeastProcess * ranks;
  if (CountGpus(flags) == 0) {
    const double all = real(start.model.CountWeights());
    const double trained = start.adapter ? real(start.adapter->CountWeights()) : all;
    const bool may_shard = job.auto_layout && job.auto_layout->shard;
    const auto copies = [&](bool sharded) { return sharded || may_shard ? 1 : replicas; };
    const double weights = copies(job.shard == "parameters");
    if (start.adapter) needed += all * (job.precision == "bf16" ? 2 : 4) * weights;
    // Weights, gradients, and AdamW's two moments.
    needed += trained * 4 *
              (weights + copies(job.shard == "parameters" || job.shard == "gradients") +
               2 * copies(job.shard_optimizer || job.shard != "none"));
    // Each block's input, and one block's insides, for one microbatch in 16 bits.
    needed += real(std::min(job.batch, job.microbatch) * context) * 2 *
              real((model.depth + 6) * model.width);
  }
  if (needed <= available) return absl::OkStatus();
  const auto format = [](double bytes) {
    return base::FormatBytes(static_cast<int64_t>(std::min(bytes, 1e18)));
  };
  return base::UsageError(absl::StrCat(
      "this run needs at least ", format(needed), " of memory, and the machine has ",
      format(available), ". Choose ", start.pretrained && !start.adapter ? "--lora_rank, " : "",
      "a smaller model, --microbatch or --context, or fewer ranks"));
}

}  // namespace baton::lm::internal
