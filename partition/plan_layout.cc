#include "baton/partition/plan_layout.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "baton/base/flag_checker.h"
#include "baton/base/units.h"
#include "baton/dist/layout/descriptions.h"
#include "baton/partition/plan_files.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(std::string, config, "",
          "A model's config.json or folder, to choose a whole layout for.");
ABSL_FLAG(std::string, cluster, "", "With --config, a JSON file that describes the GPUs.");
ABSL_FLAG(std::optional<int64_t>, batch, std::nullopt, "With --config, the rows in a step.");
ABSL_FLAG(std::optional<int64_t>, context, std::nullopt, "With --config, the tokens in a row.");
ABSL_FLAG(std::string, precision, "bf16", "With --config: bf16 or fp32.");
ABSL_FLAG(int64_t, lora_rank, 0, "With --config, the rank of LoRA, or 0 to train everything.");
ABSL_FLAG(std::optional<int>, pipeline, std::nullopt, "With --config, fixes the trainer's flag.");
ABSL_FLAG(std::optional<int>, data_parallel, std::nullopt, "Likewise.");
ABSL_FLAG(std::optional<int>, tensor_parallel, std::nullopt, "Likewise.");
ABSL_FLAG(std::optional<int64_t>, microbatch, std::nullopt, "Likewise.");
ABSL_FLAG(std::string, shard, "auto", "Likewise: none, optimizer, gradients or parameters.");
ABSL_FLAG(std::string, recompute, "auto", "Likewise: none, selective or full.");

namespace baton::partition::internal {
namespace {

using base::internal::FlagChecker;
using dist::internal::Choice;
using dist::internal::LayoutRequest;

// The default tokens in a microbatch, as in the trainer. Larger microbatches make a GPU's matrix
// products no faster.
constexpr int64_t kMicrobatchTokens = 8192;

LayoutRequest ReadRequest(int64_t context, FlagChecker& check) {
  constexpr int kMostRanks = 1 << 14;
  const std::optional<int64_t> microbatch = check.Given(FLAGS_microbatch, 1, 1 << 16);
  LayoutRequest request = {
      .batch = check.Given(FLAGS_batch, 1, 1 << 16).value_or(1),
      .microbatch = microbatch.value_or(std::max<int64_t>(kMicrobatchTokens / context, 1)),
      .exact_microbatch = microbatch.has_value(),
      .pipeline = check.Given(FLAGS_pipeline, 1, kMostRanks),
      .replicas = check.Given(FLAGS_data_parallel, 1, kMostRanks),
      .tensor = check.Given(FLAGS_tensor_parallel, 1, kMostRanks),
      .zero = dist::internal::ParseZero(
          check.Choice(FLAGS_shard, {"auto", "none", "optimizer", "gradients", "parameters"}))};
  const std::string recompute =
      check.Choice(FLAGS_recompute, {"auto", "none", "selective", "full"});
  for (const checkpoint::Mode mode : checkpoint::kModes) {
    if (recompute == checkpoint::ToString(mode)) request.recomputing.mode = mode;
  }
  return request;
}

void Print(const Choice& choice, double tokens_per_gpu, bool json) {
  const auto& stages = choice.stages;
  if (!json) {
    std::cout << absl::StrFormat(
        "%s\nsimulated: %.3g s a step, %s tokens/s on each GPU, a peak of %s, and %d of %d layers "
        "recomputed\n",
        choice.Flags(), choice.seconds,
        base::FormatCount(static_cast<int64_t>(tokens_per_gpu / choice.seconds)),
        base::FormatBytes(choice.peak_bytes),
        std::ssize(stages.modes) - std::ranges::count(stages.modes, checkpoint::Mode::kNone),
        stages.modes.size());
    return;
  }
  nlohmann::ordered_json all = {
      {"pipeline", choice.pipeline},      {"data_parallel", choice.replicas},
      {"tensor_parallel", choice.tensor}, {"shard", ToString(choice.zero)},
      {"microbatch", choice.microbatch},  {"schedule", ToString(stages.kind)},
      {"chunks", stages.chunks},          {"step_seconds", choice.seconds},
      {"peak_bytes", choice.peak_bytes},  {"activation_bytes", stages.activation_bytes},
      {"flags", choice.Flags()}};
  for (const Range& range : stages.partition) all["partition"].push_back(range.size());
  for (const auto mode : stages.modes) all["recompute"].push_back(checkpoint::ToString(mode));
  std::cout << all << "\n";
}

}  // namespace

absl::StatusOr<bool> WantsLayout() {
  if (!absl::GetFlag(FLAGS_config).empty()) return true;
  const std::string here = absl::GetFlagReflectionHandle(FLAGS_config).Filename();
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (flag->Filename() != here || flag->CurrentValue() == flag->DefaultValue()) continue;
    return base::UsageError(absl::StrCat("--", name, " does not apply without --config"));
  }
  return false;
}

absl::Status PlanLayout(const PlanOptions& fixed, bool json) {
  FlagChecker check;
  check.Require(!absl::GetFlag(FLAGS_cluster).empty() && absl::GetFlag(FLAGS_batch) &&
                    absl::GetFlag(FLAGS_context),
                "--config needs --cluster, --batch and --context");
  const dist::internal::Training training = {
      .context = check.Given(FLAGS_context, 1, 1 << 22).value_or(1),
      .bf16 = check.Choice(FLAGS_precision, {"bf16", "fp32"}) == "bf16",
      .lora_rank = check.Number(FLAGS_lora_rank, 0, 4096)};
  LayoutRequest request = ReadRequest(training.context, check);
  request.constraints = [&](int /*ranks*/) { return fixed; };
  ABSL_RETURN_IF_ERROR(check.status());

  std::filesystem::path config = absl::GetFlag(FLAGS_config);
  if (std::error_code absent; is_directory(base::CallerPath(config.string()), absent))
    config /= "config.json";
  ABSL_ASSIGN_OR_RETURN(const auto model, Load(config.string(), dist::internal::ReadTransformer));
  ABSL_ASSIGN_OR_RETURN(auto machines,
                        Load(absl::GetFlag(FLAGS_cluster), dist::internal::ReadGpuCluster));
  auto& [cluster, gpu] = machines;
  check.Require(training.context <= model.positions, "--context is ", training.context,
                ", but the model has only ", model.positions, " positions");
  check.Require(fixed.memory_cap <= cluster.memory_cap, "--memory_cap is more than a GPU's ",
                base::FormatBytes(cluster.memory_cap));
  ABSL_RETURN_IF_ERROR(check.status());
  cluster.memory_cap = fixed.memory_cap.value_or(cluster.memory_cap);
  const auto choice = SearchLayout(EstimateCosts(model, training, gpu, cluster), cluster, request);
  if (absl::IsInvalidArgument(choice.status())) return base::UsageError(choice.status().message());
  ABSL_RETURN_IF_ERROR(choice.status());
  if (const int64_t used = (request.batch + choice->microbatch - 1) / choice->microbatch;
      used < choice->replicas) {
    std::cerr << "A step has microbatches for only " << used << " of the replicas.\n";
  }
  Print(*choice, static_cast<double>(request.batch * training.context) / cluster.ranks, json);
  return absl::OkStatus();
}

}  // namespace baton::partition::internal
