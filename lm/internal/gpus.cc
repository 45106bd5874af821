#include "baton/lm/internal/gpus.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/kernels/internal/device_features.h"

namespace baton::lm::internal {

bool IsLaunched() {
  return std::getenv("RANK") != nullptr || std::getenv("SLURM_STEP_NUM_TASKS") != nullptr;
}

int CountGpus(const loop::JobFlags& flags) {
  if (flags.world.device == c10::kCPU) return 0;
  return IsLaunched() ? dist::internal::CountGpus() : dist::internal::CountGpusBeforeForking();
}

int CountProcesses(const loop::JobFlags& flags, const TrainerProgram& program) {
  if (!program.choose_fastest || flags.data_parallel || flags.ranks) return flags.processes();
  return flags.processes() * std::max(CountGpus(flags) / flags.processes(), 1);
}

c10::Device FirstGpu() { return {dist::internal::GpuType(), 0}; }

Gpu DescribeGpu(c10::Device device) {
  const bool fast_bf16 = kernels::internal::HasWideBf16Products(device);
  const auto [free, total] = c10::getDeviceAllocator(device.type())->getMemoryInfo(device.index());
  return {static_cast<int64_t>(total), fast_bf16};
}

std::string MemoryAdvice(const Start& start, const loop::JobOptions& job, int64_t context,
                         int ranks) {
  std::vector<std::string> ways;
  if (job.microbatch > 1) ways.push_back(absl::StrCat("a --microbatch below ", job.microbatch));
  if (job.recompute != "full") ways.emplace_back("--recompute=full");
  if (job.precision != "bf16") ways.emplace_back("--precision=bf16");
  if (ranks > job.pipeline * job.tensor_parallel && job.shard != "parameters") {
    ways.emplace_back("--shard=parameters");
  }
  if (job.auto_layout) ways.emplace_back("a lower --memory_cap");
  if (start.pretrained && !start.adapter) ways.emplace_back("--lora_rank=8");
  ways.push_back(absl::StrCat("a --context below ", context));
  return absl::StrCat("Try ", absl::StrJoin(ways, ", "), ", or a --pipeline above ", job.pipeline,
                      " on more GPUs");
}

}  // namespace baton::lm::internal
