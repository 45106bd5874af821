#include "baton/loop/job/job.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/dist/pipeline/profile.h"
#include "baton/kernels/adamw.h"
#include "baton/loop/json_lines.h"
#include "baton/loop/progress.h"

namespace baton::loop {
namespace {

dist::Microbatches Cut(const Batches& batches, int64_t step, int64_t samples, int64_t size) {
  return [=](int index) {
    auto named = batches(step, index * size, std::min(samples, (index + 1) * size));
    const at::Tensor input = named.at("input");
    return module::Values{{input}, std::move(named)};
  };
}

int Count(int64_t samples, int64_t size) { return static_cast<int>((samples + size - 1) / size); }

absl::StatusOr<partition::Partition> Choose(const dist::World& world, const module::Layers& layers,
                                            const dist::LossFunction& loss, const Batches& batches,
                                            const JobOptions& options) {
  auto uniform = partition::Uniform(layers.size(), options.pipeline);
  if (!uniform.ok()) return base::UsageError(uniform.status().message());
  if (options.partition == "uniform" || options.pipeline == 1) return uniform;
  if (options.partition == "auto") {
    const auto sample = Cut(batches, 1, options.batch, options.microbatch)(0);
    ABSL_ASSIGN_OR_RETURN(const auto seconds, dist::TimeLayers(world, layers, loss, sample));
    return partition::Balanced(seconds, options.pipeline);
  }
  std::vector<int> sizes;
  for (const std::string_view size : absl::StrSplit(options.partition, ',')) {
    if (!absl::SimpleAtoi(size, &sizes.emplace_back())) {
      return base::UsageError("the partition must be auto, uniform, or sizes such as 3,5");
    }
  }
  return partition::FromSizes(sizes, layers.size());
}

}  // namespace

absl::StatusOr<std::unique_ptr<dist::Pipeline>> Train(
    const dist::World& world, const module::Layers& layers, const dist::LossFunction& loss,
    const OptimizerFactory& make_optimizer, const Batches& batches, const JobOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const auto mesh, dist::Mesh::Create(world, options.pipeline));
  ABSL_ASSIGN_OR_RETURN(const auto stages, Choose(world, layers, loss, batches, options));
  ABSL_ASSIGN_OR_RETURN(
      auto pipeline,
      dist::Pipeline::Create(mesh, layers, loss, {.partition = stages, .seed = options.seed}));
  const auto optimizer = make_optimizer(pipeline->stack().parameters());
  auto* fused = dynamic_cast<kernels::AdamW*>(optimizer.get());

  std::optional<JsonLines> metrics;
  std::optional<ProgressBar> bar;
  if (world.rank() == 0) {
    nlohmann::json plan = {{"schedule", "1f1b"}};
    for (size_t i = 0; i < stages.size(); ++i) {
      plan["partition"].push_back(stages[i].size());
      std::cerr << absl::StrFormat("rank %d holds %s to %s\n", i, layers.name(stages[i].begin),
                                   layers.name(stages[i].end - 1));
    }
    ABSL_RETURN_IF_ERROR(base::CreateFolders(options.out));
    ABSL_RETURN_IF_ERROR(base::WriteFile(options.out / "plan.json", plan.dump()));
    ABSL_ASSIGN_OR_RETURN(auto opened, JsonLines::Open(options.out / "metrics.jsonl"));
    metrics.emplace(std::move(opened));
    bar.emplace(options.steps);
  }
  for (int64_t step = 1; step <= options.steps; ++step) {
    const absl::Time start = absl::Now();
    ABSL_ASSIGN_OR_RETURN(const auto result,
                          pipeline->Step(Count(options.batch, options.microbatch),
                                         Cut(batches, step, options.batch, options.microbatch),
                                         {.clip = options.clip, .apply_scale = fused == nullptr}));
    if (fused != nullptr) fused->ScaleNextGradients(result.scale);
    for (auto& group : optimizer->param_groups()) group.options().set_lr(options.rate(step));
    optimizer->step();
    if (!metrics) continue;
    const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
    ABSL_RETURN_IF_ERROR(metrics->Write(step, {{"loss", result.loss},
                                               {"grad_norm", result.grad_norm},
                                               {"lr", options.rate(step)},
                                               {"tokens", result.weight},
                                               {"seconds", seconds},
                                               {"time", absl::ToUnixMicros(absl::Now()) / 1e6}}));
    bar->Update(step,
                absl::StrFormat("loss %.3f  %.0f tokens/s", result.loss, result.weight / seconds));
  }
  return pipeline;
}

absl::StatusOr<double> Evaluate(dist::Pipeline& pipeline, const Batches& batches, int64_t samples,
                                int64_t microbatch) {
  ABSL_ASSIGN_OR_RETURN(const auto result, pipeline.Evaluate(Count(samples, microbatch),
                                                             Cut(batches, 1, samples, microbatch)));
  return result.loss;
}

}  // namespace baton::loop
