#include "baton/dist/pipeline/internal/executor.h"

#include <ATen/SequenceNumber.h>
#include <ATen/TensorOperators.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "baton/base/trace.h"
#include "baton/dist/pipeline/internal/aliases.h"
#include "baton/dist/pipeline/internal/batch_values.h"
#include "baton/dist/pipeline/internal/forward.h"
#include "baton/dist/pipeline/internal/stream_timeline.h"
#include "baton/dist/pipeline/internal/transfer_order.h"
#include "baton/module/context.h"
#include "baton/module/seeds.h"

namespace baton::dist::internal {

using partition::Action;
using partition::Pass;

absl::Status Executor::Run() {
  const c10::AutoGradMode grad_mode(task_.gradients != nullptr);
  ExpectMessages();
  TraceStream(task_.stack.device());
  const std::vector<Action>& actions = task_.schedule.actions[task_.rank];
  std::vector<ScheduleStep> steps(actions.begin(), actions.end());
  if (task_.mailbox.ordered()) {
    ABSL_ASSIGN_OR_RETURN(steps, OrderTransfers(task_.schedule, task_.rank));
  }
  if (task_.sharded != nullptr) {
    ABSL_RETURN_IF_ERROR(
        task_.sharded->Begin(actions, task_.options.partition, task_.gradients != nullptr));
  }
  for (const ScheduleStep& step : steps) {
    const Transfer* transfer = std::get_if<Transfer>(&step);
    if (transfer && !IsOwn(transfer->address.microbatch)) continue;
    ABSL_RETURN_IF_ERROR(transfer ? task_.mailbox.Post(*transfer) : Act(std::get<Action>(step)));
  }
  if (task_.sharded != nullptr) {
    ABSL_RETURN_IF_ERROR(task_.sharded->End());
  }
  return task_.mailbox.Drain();
}

absl::Status Executor::Act(const Action& action) {
  if (task_.sharded != nullptr) {
    if (!IsOwn(action.microbatch) || action.pass == Pass::kWeight)
      return task_.sharded->EndAction();
    // A later W would need each layer's whole parameters and gradients once more.
    if (action.pass == Pass::kInput) return Act({Pass::kBackward, action.stage, action.microbatch});
  }
  // Replicas that shard leave their buckets until the step's end. A replica with fewer microbatches
  // would start them at another place among the gathers, which can deadlock NCCL.
  const bool is_last_of_stage = task_.sharded == nullptr &&
                                (action.pass == Pass::kBackward || action.pass == Pass::kWeight) &&
                                ++weight_passes_[action.stage] == task_.schedule.microbatches;
  const module::StageScope stage(action.stage);
  if (is_last_of_stage) task_.gradients->Arm(action.stage);
  if (action.pass == Pass::kForward) {
    ABSL_RETURN_IF_ERROR(Forward(action.stage, action.microbatch));
  } else if (action.pass == Pass::kWeight) {
    const base::TraceScope trace([&] { return ToString(action); });
    graphs_.extract({action.stage, action.microbatch}).mapped().BackwardWeights();
  } else {
    ABSL_RETURN_IF_ERROR(Backward(action));
  }
  if (is_last_of_stage) task_.gradients->Close(action.stage);
  return task_.sharded != nullptr ? task_.sharded->EndAction() : absl::OkStatus();
}

void Executor::ExpectMessages() {
  std::map<int, int> counts;
  for (const Action& action : task_.schedule.actions[task_.rank]) {
    if (!IsOwn(action.microbatch)) continue;
    if (action.pass == Pass::kForward) {
      if (action.stage > 0) ++counts[RankOf(action.stage - 1)];
    } else if (action.pass != Pass::kWeight && !IsLast(action.stage)) {
      ++counts[RankOf(action.stage + 1)];
    }
  }
  counts.erase(task_.rank);
  for (const auto& [peer, count] : counts) task_.mailbox.Expect(peer, count);
}

module::Values Executor::Microbatch(int stage, int microbatch) {
  if (!microbatches_.contains(microbatch)) {
    microbatches_[microbatch] =
        AsInputs(task_.load(task_.first_microbatch + microbatch), task_.stack.device());
  }
  const auto& ranks = task_.schedule.stage_ranks;
  const bool needed_again =
      std::find(ranks.begin() + stage + 1, ranks.end(), task_.rank) != ranks.end();
  return needed_again ? microbatches_[microbatch]
                      : std::move(microbatches_.extract(microbatch).mapped());
}

absl::Status Executor::Forward(int stage, int microbatch) {
  const partition::Range range = task_.options.partition[stage];
  const module::Layers& layers = task_.stack.layers();
  const bool training = task_.gradients != nullptr;

  module::Values batch = Microbatch(stage, microbatch);
  module::Values values{.positional = std::move(batch.positional), .named = {}};
  if (stage > 0) {
    ABSL_ASSIGN_OR_RETURN(values,
                          task_.mailbox.Take(RankOf(stage - 1), {false, stage, microbatch}));
  }
  const std::vector<AliasLink> links = UnpackAliases(values);
  const BatchValues batch_values(batch, layers, range.begin, values);
  const base::TraceScope trace([&] { return ToString(Action{Pass::kForward, stage, microbatch}); });
  if (training) graphs_[{stage, microbatch}].Enter(values);
  Relink(links, values);

  const Autocast autocast(task_.stack.device().type(), task_.options.autocast);
  const uint64_t seed = module::DeriveSeed(task_.seed, task_.first_microbatch + microbatch);
  for (int layer = range.begin; layer < range.end; ++layer) {
    const auto forward = [stack = &task_.stack, stage, layer, seed](module::Values inputs) {
      const module::StageScope scope(stage);  // A recomputation may run on another thread.
      return stack->ForwardLayer(layer, std::move(inputs), seed);
    };
    if (task_.sharded != nullptr) {
      ABSL_RETURN_IF_ERROR(task_.sharded->Reach(layer));
      if (training) first_nodes_[{stage, microbatch}].push_back(at::sequence_number::peek());
    }
    values = training && task_.options.run_layer
                 ? task_.options.run_layer(layer, forward, std::move(values))
                 : forward(std::move(values));
    if (task_.sharded == nullptr) continue;
    task_.sharded->CopyViews(layer, values);
    at::autocast::clear_cache();  // It holds whole copies of the layer's parameters.
  }

  if (!IsLast(stage)) {
    batch_values.DropUnsent(layers, range.end, values);
    AddBases(values);
    if (training) graphs_[{stage, microbatch}].Leave(values);
    return task_.mailbox.Send(RankOf(stage + 1), {false, stage + 1, microbatch},
                              PackAliases(std::move(values)));
  }
  if (task_.loss == nullptr) {
    outputs_ = std::move(values);
    return absl::OkStatus();
  }
  const Loss loss = WholeLoss(*task_.loss, values);
  task_.totals->Add(loss);
  if (training && loss.sum.requires_grad()) {
    graphs_[{stage, microbatch}].Leave({.positional = {loss.sum}, .named = {}});
    loss_gradients_[microbatch] = {at::ones_like(loss.sum)};
  }
  return absl::OkStatus();
}

// Has `sharded` watch each autograd node as a part of the layer that made it, which the node's
// sequence number tells. The loss counts as a part of the last layer.
void Executor::WatchLayers(int stage, int microbatch) {
  const auto firsts = std::move(first_nodes_.extract({stage, microbatch}).mapped());
  graphs_.at({stage, microbatch}).ForEachNode([&](torch::autograd::Node& node) {
    const auto begun = std::ranges::upper_bound(firsts, node.sequence_nr()) - firsts.begin();
    // The accumulators of parameters have no edges, and outlive this graph.
    if (begun == 0 || node.next_edges().empty()) return;
    task_.sharded->Watch(node, task_.options.partition[stage].begin + static_cast<int>(begun) - 1);
  });
}

absl::Status Executor::Backward(const Action& action) {
  const auto [pass, stage, microbatch] = action;
  module::Values gradients;
  if (IsLast(stage)) {
    gradients.positional = std::move(loss_gradients_[microbatch]);
  } else {
    ABSL_ASSIGN_OR_RETURN(gradients,
                          task_.mailbox.Take(RankOf(stage + 1), {true, stage, microbatch}));
  }
  const base::TraceScope trace([&] { return ToString(action); });
  if (task_.sharded != nullptr) WatchLayers(stage, microbatch);
  gradients.positional =
      pass == Pass::kInput
          ? graphs_.at({stage, microbatch})
                .BackwardInputs(gradients.positional, task_.gradients->sinks())
          : graphs_.extract({stage, microbatch}).mapped().Backward(gradients.positional);
  if (stage == 0) return absl::OkStatus();
  return task_.mailbox.Send(RankOf(stage - 1), {true, stage - 1, microbatch}, gradients);
}

}  // namespace baton::dist::internal
