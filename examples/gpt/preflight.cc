#include "baton/examples/gpt/preflight.h"

#include <ATen/Context.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/units.h"

namespace gpt {

namespace base = baton::base;

absl::Status CheckStages(const Settings& settings) {
  const baton::loop::JobOptions& job = settings.job;
  const int layers = MakeLayers(settings.model).size();
  const int stages = job.pipeline * std::max(job.chunks, job.schedule == "zb_v" ? 2 : 1);
  if (stages <= layers) return absl::OkStatus();
  return base::UsageError(absl::StrCat("the model has fewer layers (", layers, ") than stages (",
                                       stages, "). Lower --pipeline or --chunks"));
}

absl::Status CheckFitsThisMachine(const Settings& settings) {
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0) return absl::OkStatus();
  const auto real = [](auto count) { return static_cast<double>(count); };
  const double available = real(machine.totalram + machine.totalswap) * machine.mem_unit;

  const Config& model = settings.model;
  const baton::loop::JobOptions& job = settings.job;
  const double replicas = settings.data_parallel.value_or(1);
  constexpr double kLeastProcess = 64 << 20;
  double needed = kLeastProcess * replicas * job.pipeline;
  const bool on_cpu = settings.world.device == c10::kCPU || !at::hasCUDA();
  if (on_cpu) {
    const int64_t inner = model.inner.value_or(4 * model.width);
    const double parameters =
        real(model.width) *
        real(model.vocab + model.positions + model.layers * (4 * model.width + 2 * inner));
    // Weights and gradients, then AdamW's two moments.
    needed += parameters * 8 * (replicas + (job.shard_optimizer ? 1 : replicas));
    // Each block's input, and one block's insides, for one microbatch in 16 bits.
    needed += real(std::min(job.batch, job.microbatch) * settings.context) * 2 *
              real((model.layers + 4) * model.width + inner);
  }
  if (needed <= available) return absl::OkStatus();
  const auto format = [](double bytes) {
    return base::FormatBytes(static_cast<int64_t>(std::min(bytes, 1e18)));
  };
  return base::UsageError(absl::StrCat(
      "this run needs at least ", format(needed), " of memory, and the machine has ",
      format(available), ". Choose a smaller model, --microbatch or --context, or fewer ranks"));
}

}  // namespace gpt
