#include "baton/lm/internal/defaults.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/internal/export.h"
#include "baton/lm/text/json_file.h"

namespace baton::lm::internal {
namespace {

// The rows whose activations fit beside the weights and the optimizer's state, or else 1. A stage
// of a pipeline has fewer blocks but more microbatches in flight, which comes to the same. The
// count is a power of two, so that GPUs of nearly one size agree.
int64_t RowsThatFit(const Start& start, int64_t context, const loop::JobOptions& job,
                    const Gpu& gpu, int64_t replicas) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double element = job.precision == "bf16" ? 2 : 4;
  const double weights = real(start.model.CountWeights());
  // A weight that trains has a gradient and two moments, all in fp32.
  const double state =
      start.adapter ? element * weights + 16 * real(start.adapter->CountWeights()) : 16 * weights;
  // A block keeps about 17 elements for each unit of its width, and with full recomputation only
  // its input. A quarter of the memory is left for the loss, temporaries and fragmentation.
  const Architecture& model = start.model.architecture;
  const double blocks = job.recompute == "full" ? 2 + real(model.depth) / 8 : real(model.depth);
  const double row = 20 * element * blocks * real(model.width) * real(context);
  const int64_t holders =
      int64_t{job.pipeline} * job.tensor_parallel * (job.shard == "parameters" ? replicas : 1);
  const double rows = (0.75 * real(gpu.bytes) - state / real(holders)) / row;
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::clamp(rows, 1.0, 1e9))));
}

}  // namespace

loop::JobFlagDefaults JobDefaults(const TrainerFlags& flags, const TrainerProgram& program,
                                  const Dataset* data) {
  loop::JobFlagDefaults defaults = {
      .steps = 400, .batch = 32, .microbatch = 4, .lr = 2e-3, .warmup = 20};
  if (!flags.init.empty()) {
    // An adapter starts at zero and has few weights, so it takes about ten times the learning rate.
    const double lr = flags.lora() || flags.random_init ? 5e-4 : 5e-5;
    defaults = {.steps = 100, .batch = 8, .microbatch = 1, .lr = lr, .warmup = 10};
  }
  defaults.pipeline = program.pipeline;
  if (program.choose_fastest) defaults.layout = "auto";
  defaults.epoch_samples = data != nullptr ? data->training->size() : 1;
  if (!flags.init.empty() && data != nullptr && data->records) {
    defaults.epochs = 3;
    defaults.warmup.reset();
    // Packed, a small data set has so few rows that an epoch would be a step or two.
    if (flags.pack) defaults.batch = std::clamp<int64_t>(defaults.epoch_samples / 16, 1, 8);
  }
  return defaults;
}

int64_t DefaultContext(const TrainerFlags& flags, const Architecture& model) {
  if (flags.init.empty()) return model.positions;
  const absl::StatusOr<Sources> sources = FindSources(flags.data);
  const bool records = sources.ok() && sources->content == Content::kRecords;
  return std::min<int64_t>(records ? 1024 : 128, model.positions);
}

bool HasBf16Products() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

std::string ChoosePrecision(const Start& start, const loop::JobFlags& flags,
                            const std::optional<Gpu>& gpu) {
  if (HasCheckpoint(flags.job.out)) {
    const auto options = ReadJsonObject(flags.job.out / "options.json");
    if (options.ok() && Field(*options, "precision").is_string()) {
      return Field(*options, "precision").get<std::string>();
    }
  }
  if (gpu) return gpu->fast_bf16 ? "bf16" : "fp32";
  // A narrower model spends too little of its time in matrix products to gain.
  constexpr int64_t kLeastWidth = 256;
  const bool gains = HasBf16Products() && start.model.architecture.width >= kLeastWidth;
  return gains ? "bf16" : "fp32";
}

bool HasDropout(const Start& start) {
  const auto drops = [](const auto& target) { return target.second.lora.dropout > 0; };
  return start.model.dropout ||
         (start.adapter && std::ranges::any_of(start.adapter->targets, drops));
}

int64_t ChooseMicrobatch(const Start& start, const Rows& rows, int64_t context,
                         const loop::JobOptions& job, int ranks, const std::optional<Gpu>& gpu) {
  const int64_t sampled = std::min<int64_t>(rows.size(), 256);
  const int64_t length = std::max<int64_t>(rows.CountInputTokens({}, 0, sampled) / sampled, 1);
  // Dropout masks are drawn for each microbatch, so its size must not follow the layout then.
  if (HasDropout(start)) {
    return std::clamp<int64_t>((gpu ? 2048 : 256) / length, 1, std::max<int64_t>(job.batch / 4, 1));
  }
  // Activations are most of LoRA's memory, and halving them costs it a few percent of its speed.
  const int64_t tokens = gpu ? 8192 : start.adapter ? 512 : 1024;
  const int64_t efficient = std::clamp<int64_t>(tokens / length, 1, job.batch);
  if (job.auto_layout) return efficient;
  const int64_t replicas = std::max(ranks / job.pipeline / job.tensor_parallel, 1);
  const int64_t least_count = replicas * (job.pipeline > 1 ? 4 * job.pipeline : 1);
  const int64_t most = std::min(efficient, (job.batch + least_count - 1) / least_count);
  return gpu ? std::min(most, RowsThatFit(start, context, job, *gpu, replicas)) : most;
}

std::string DescribeDefaults(const TrainerProgram& program) {
  const char* by_speed = program.choose_fastest ? R"(
  --layout     auto, which chooses the layout flags that are not given
  --ranks      a process on each GPU, or as many as the layout flags make
  --microbatch up to 1,024 tokens (512 with LoRA), or on a GPU up to 8,192; or fewer to fit
               the memory or keep every rank busy
  --precision  that of a resumed run; otherwise bf16 if this processor or GPU is faster in it)"
                                                : R"(
  --microbatch 4             1             1
  --precision  fp32)";
  return absl::StrCat(R"(Defaults       A new model   With --init   With --init and JSON Lines
  --context    64            128           1024
  --batch      32            8             8, or down to 1 for 16 packed steps an epoch
  --steps      400           100           --epochs=3
  --warmup     20            10            a tenth of the steps, up to 100
  --lr         2e-3          5e-5, or 5e-4 with LoRA or --random_init
  --pipeline   )",
                      program.pipeline, by_speed);
}

}  // namespace baton::lm::internal
