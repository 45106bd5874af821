#include "baton/lm/internal/defaults.h"

#include <ATen/Context.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/internal/export.h"
#include "baton/lm/text/json_file.h"

namespace baton::lm::internal {

loop::JobFlagDefaults JobDefaults(const TrainerFlags& flags, const TrainerProgram& program,
                                  const Dataset* data) {
  loop::JobFlagDefaults defaults = {
      .steps = 400, .batch = 32, .microbatch = 4, .lr = 2e-3, .warmup = 20};
  if (!flags.init.empty()) {
    // An adapter starts at zero and has few weights, so it takes about ten times the rate.
    const double lr = flags.lora() || flags.random_init ? 5e-4 : 5e-5;
    defaults = {.steps = 100, .batch = 8, .microbatch = 1, .lr = lr, .warmup = 10};
  }
  defaults.pipeline = program.pipeline;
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

std::string ChoosePrecision(const Start& start, const loop::JobFlags& flags) {
  if (HasCheckpoint(flags.job.out)) {
    const auto options = ReadJsonObject(flags.job.out / "options.json");
    if (options.ok() && Field(*options, "precision").is_string()) {
      return Field(*options, "precision").get<std::string>();
    }
  }
  // A narrower model spends too little of its time in matrix products to gain.
  constexpr int64_t kLeastWidth = 256;
  const bool on_cpu = flags.world.device == c10::kCPU || !at::hasCUDA();
  const bool gains = on_cpu && HasBf16Products() && start.model.architecture.width >= kLeastWidth;
  return gains ? "bf16" : "fp32";
}

int64_t ChooseMicrobatch(const Start& start, const Rows& rows, const loop::JobOptions& job,
                         int ranks) {
  const int64_t sampled = std::min<int64_t>(rows.size(), 256);
  const int64_t length = std::max<int64_t>(rows.CountInputTokens({}, 0, sampled) / sampled, 1);
  // Dropout masks are drawn for each microbatch, so its size must not follow the layout then.
  const auto drops = [](const auto& target) { return target.second.lora.dropout > 0; };
  if (start.model.dropout ||
      (start.adapter && std::ranges::any_of(start.adapter->targets, drops))) {
    return std::clamp<int64_t>(256 / length, 1, std::max<int64_t>(job.batch / 4, 1));
  }
  const int64_t replicas = std::max(ranks / job.pipeline, 1);
  const int64_t least_count = replicas * (job.pipeline > 1 ? 4 * job.pipeline : 1);
  // Activations are most of LoRA's memory, and halving them costs it a few percent of its speed.
  const int64_t tokens = start.adapter ? 512 : 1024;
  return std::clamp<int64_t>(tokens / length, 1, (job.batch + least_count - 1) / least_count);
}

std::string DescribeDefaults(const TrainerProgram& program) {
  const char* by_speed = program.choose_fastest ? R"(
  --microbatch up to 1,024 tokens (512 with LoRA), or fewer to keep every rank busy
  --precision  that of a resumed run; otherwise bf16 if this processor is faster in it)"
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
