#include <torch/nn/modules/linear.h>

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"
#include "baton/base/trace.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist::internal {
namespace {

using partition::ScheduleKind;

module::Layers SixLayers() {
  module::Layers layers;
  for (int i = 0; i < 6; ++i) {
    layers.Add(absl::StrCat("linear", i), [] { return torch::nn::Linear(4, 4); });
  }
  return layers;
}

Loss SumOfSquares(const module::Values& outputs) {
  return {.sum = outputs.positional[0].square().sum(), .weight = 1};
}

module::Values Load(int index) { return {{at::full({index + 1, 4}, index - 2.0)}, {}}; }

TEST(ExecutorTest, TheOrderThatNcclNeedsChangesNoResult) {
  testing::OnRanks(3, [](const World& world) {
    ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, 3));
    // Only CUDA tensors go over NCCL, so other devices then follow its order over Gloo.
    bool& use_nccl = GroupAccess::session(world.group()).use_nccl;
    const bool has_nccl = use_nccl || !world.device().is_cuda();
    for (const auto [kind, chunks] :
         {std::pair(ScheduleKind::kGPipe, 1), std::pair(ScheduleKind::kOneFOneB, 1),
          std::pair(ScheduleKind::kInterleaved, 2), std::pair(ScheduleKind::kZbH1, 1),
          std::pair(ScheduleKind::kZbH2, 1), std::pair(ScheduleKind::kZbV, 2)}) {
      PipelineOptions options;
      options.schedule = [=](int ranks, int count) {
        return partition::MakeSchedule(kind, ranks, count, chunks);
      };
      std::vector<std::vector<double>> results;
      for (const bool ordered : {false, true}) {
        use_nccl = ordered && has_nccl;
        ASSERT_OK_AND_ASSIGN(const auto pipeline,
                             Pipeline::Create(mesh, SixLayers(), SumOfSquares, options));
        ASSERT_OK_AND_ASSIGN(const StepResult step, pipeline->Step(7, Load));
        ASSERT_OK_AND_ASSIGN(const StepResult evaluation, pipeline->Evaluate(30, Load));
        results.push_back({step.loss, step.grad_norm, evaluation.loss});
      }
      EXPECT_EQ(results[0], results[1]) << kind;
    }
  });
}

TEST(ExecutorTest, ATraceShowsEachActionOnTheDeviceToo) {
  testing::OnRanks(1, [](const World& world) {
    ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, 1));
    ASSERT_OK_AND_ASSIGN(const auto pipeline, Pipeline::Create(mesh, SixLayers(), SumOfSquares));
    base::StartTracing();
    ASSERT_OK(pipeline->Step(2, Load));
    std::set<int64_t> tracks;
    for (const auto& event : nlohmann::json::parse(base::StopTracing(0))) {
      if (event["name"] != "0B1") continue;
      tracks.insert(event["tid"].get<int64_t>());
      EXPECT_GT(event["dur"], 0);
    }
    EXPECT_EQ(tracks.size(), world.device().is_cpu() ? 1 : 2);
  });
}

}  // namespace
}  // namespace baton::dist::internal
