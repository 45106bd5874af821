#include "baton/dist/pipeline/pipeline.h"

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/base/trace.h"
#include "baton/dist/coordination.h"
#include "baton/dist/data_parallel/internal/replicate.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"
#include "baton/dist/pipeline/internal/executor.h"
#include "baton/dist/pipeline/internal/placements.h"
#include "baton/dist/pipeline/internal/sharded_layers.h"
#include "baton/dist/pipeline/internal/tensor_peers.h"
#include "baton/module/internal/evaluation_mode.h"
#include "baton/module/internal/gradient_norm.h"
#include "baton/module/seeds.h"
#include "baton/module/state_guard.h"
#include "baton/partition/validator.h"

namespace baton::dist {
namespace {

using internal::Executor;
using partition::Partition;
using partition::Schedule;

absl::StatusOr<Partition> SettlePartition(const module::Layers& layers, const Partition& given,
                                          int stages) {
  if (given.empty() && (layers.splits().empty() || stages == 1)) {
    return partition::Uniform(layers.size(), stages);
  }
  std::vector<int> marks = given.empty() ? layers.splits() : std::vector<int>();
  for (const partition::Range& range : given) marks.push_back(range.begin);
  ABSL_ASSIGN_OR_RETURN(Partition settled, partition::AtMarks(marks, layers.size()));
  if (!given.empty() && given != settled) {
    return absl::InvalidArgumentError(
        absl::StrCat("the stages must cover the ", layers.size(), " layers, in order"));
  }
  if (std::ssize(settled) != stages) {
    return absl::InvalidArgumentError(absl::StrCat("the layers are split into ", settled.size(),
                                                   " stages, but the schedule has ", stages));
  }
  return settled;
}

std::map<std::string, std::string> Layout(const module::Layers& layers,
                                          const PipelineOptions& options,
                                          const Schedule& schedule) {
  std::map<std::string, std::string> layout = {
      {"the count of layers", absl::StrCat(layers.size())},
      {"the partition", absl::StrJoin(options.partition, " ", absl::StreamFormatter())},
      {"the placement of stages", absl::StrJoin(schedule.stage_ranks, " ")},
      {"the schedule's first rank", absl::StrJoin(schedule.actions[0], " ")},
      {"the precision", c10::toString(options.autocast.value_or(at::kFloat))},
      {"the sharding", absl::StrCat(static_cast<int>(options.sharding))},
      {"the seed", absl::StrCat(options.seed)},
  };
  for (int i = 0; i < layers.size(); ++i) layout[absl::StrCat("the layer ", i)] = layers.name(i);
  for (const auto& tie : layers.ties()) layout["the tie of " + tie[0]] = absl::StrJoin(tie, " ");
  return layout;
}

class MeshPipeline final : public Pipeline {
 public:
  MeshPipeline(Mesh mesh, module::Stack stack, LossFunction loss, PipelineOptions options,
               std::vector<int> stage_ranks, std::unique_ptr<internal::ShardedLayers> sharded)
      : mesh_(std::move(mesh)),
        stack_(std::move(stack)),
        loss_(std::move(loss)),
        options_(std::move(options)),
        stage_ranks_(std::move(stage_ranks)),
        sharded_(std::move(sharded)) {}

  absl::Status Connect() {
    const std::set<std::string> sharded = sharded_ ? sharded_->names() : std::set<std::string>();
    if (sharded_) {
      ABSL_RETURN_IF_ERROR(
          CheckAgreement(mesh_.data(), {{"what is sharded", absl::StrJoin(sharded, " ")}}));
    }
    ABSL_ASSIGN_OR_RETURN(
        placements_,
        internal::Placements::Create(mesh_, stack_, options_.partition, stage_ranks_, sharded));
    gradients_.emplace(mesh_, stack_, *placements_, sharded_.get());
    ABSL_RETURN_IF_ERROR(
        CheckAgreement(mesh_.data(), internal::DescribeTensors(stack_.parameters())));
    for (const auto& tie : stack_.layers().ties()) {
      const at::Tensor* tied = stack_.parameters().find(tie[0]);
      if (tied == nullptr) continue;
      ABSL_RETURN_IF_ERROR(
          CheckAgreement(HoldersOf(tie[0]), internal::DescribeTensors({{tie[0], *tied}})));
    }
    std::set<int> peers;
    for (size_t stage = 1; stage < stage_ranks_.size(); ++stage) {
      if (stage_ranks_[stage] == position()) peers.insert(stage_ranks_[stage - 1]);
      if (stage_ranks_[stage - 1] == position()) peers.insert(stage_ranks_[stage]);
    }
    peers.erase(position());
    const bool ordered = internal::GroupAccess::session(mesh_.pipeline()).use_nccl;
    ABSL_ASSIGN_OR_RETURN(
        mailbox_, internal::Mailbox::Create(mesh_.pipeline(), stack_.device(), ordered, peers));
    return absl::OkStatus();
  }

  absl::StatusOr<StepResult> Step(int count, const Microbatches& load,
                                  const StepOptions& options) override {
    return Guarded([&]() -> absl::StatusOr<StepResult> {
      const uint64_t seed = options.seed.value_or(module::DeriveSeed(options_.seed, ++steps_));
      gradients_->Begin();
      // Gradient buffers and optimizers rely on tensors staying where they are.
      std::optional<module::StateGuard> guard;
      if (!std::exchange(state_checked_, true)) guard.emplace(stack_);
      ABSL_ASSIGN_OR_RETURN(StepResult result, Run(count, load, seed, &options));
      if (guard) {
        ABSL_RETURN_IF_ERROR(guard->Check());
      }
      // Without this, validation would mix the replicas' statistics, and a resume would change
      // them.
      ABSL_RETURN_IF_ERROR(internal::Replicate(mesh_.data(), {stack_.buffers().values()}));
      result.scale = result.weight > 0 ? 1 / result.weight : 0;
      result.grad_norm *= result.scale;
      result.scale *= module::internal::ClipFactor(result.grad_norm, options.clip);
      if (options.apply_scale) gradients_->Scale(result.scale);
      return result;
    });
  }

  absl::StatusOr<StepResult> Evaluate(int count, const Microbatches& load) override {
    return Guarded([&] { return Run(count, load, options_.seed, nullptr); });
  }

  absl::StatusOr<module::Values> Predict(const module::Values& inputs) override {
    return Guarded([&]() -> absl::StatusOr<module::Values> {
      SetTraining(false);
      const Schedule schedule = partition::ForwardOnly(stage_ranks_, 1);
      const Microbatches load = [&](int /*index*/) { return inputs; };
      Executor executor({stack_, options_, schedule, position(), *mailbox_, load, 0, options_.seed,
                         nullptr, nullptr, nullptr, sharded_.get()});
      ABSL_RETURN_IF_ERROR(executor.Run());
      return internal::BroadcastValues(mesh_.pipeline(), executor.outputs(), stage_ranks_.back(),
                                       stack_.device());
    });
  }

  const module::Stack& stack() const override { return stack_; }
  const Group& HoldersOf(const std::string& name) const override {
    return *placements_->Of(name).holders;
  }
  const Partition& partition() const override { return options_.partition; }
  const std::vector<int>& stage_ranks() const override { return stage_ranks_; }
  const internal::Placements& placements() const override { return *placements_; }

 private:
  int position() const { return mesh_.pipeline().rank(); }

  template <typename Fn>
  std::invoke_result_t<Fn> Guarded(const Fn& fn) {
    ABSL_RETURN_IF_ERROR(failure_);
    auto result = base::Catching(fn);
    failure_ = result.status();
    return result;
  }

  void SetTraining(bool on) {
    if (on) {
      // Restore the modes in reverse order, in case layers share a module.
      while (!evaluating_.empty()) evaluating_.pop_back();
    } else if (evaluating_.empty()) {
      for (int layer = 0; layer < stack_.layers().size(); ++layer) {
        if (const auto module = stack_.module(layer)) evaluating_.emplace_back(*module);
      }
    }
  }

  absl::StatusOr<const Schedule*> TrainingSchedule(int microbatches) {
    if (schedule_.microbatches == microbatches) return &schedule_;
    ABSL_ASSIGN_OR_RETURN(schedule_, options_.schedule(mesh_.pipeline().size(), microbatches));
    ABSL_RETURN_IF_ERROR(partition::Validate(schedule_));
    if (schedule_.stage_ranks != stage_ranks_ || schedule_.microbatches != microbatches) {
      return absl::InvalidArgumentError(
          absl::StrCat("the schedule for ", microbatches,
                       " microbatches has another count of them, or places its stages otherwise"));
    }
    return &schedule_;
  }

  // Trains if `options` is not null, and otherwise evaluates. The result's `grad_norm` is for the
  // gradients of the summed loss, not the mean.
  absl::StatusOr<StepResult> Run(int count, const Microbatches& load, uint64_t seed,
                                 const StepOptions* options) {
    if (count < 1) return absl::InvalidArgumentError("there must be at least one microbatch");
    const Group& world = mesh_.world().group();
    if (std::exchange(agreed_count_, count) == 0) {
      ABSL_RETURN_IF_ERROR(CheckAgreement(world, {{"the microbatch count", absl::StrCat(count)}}));
    }
    const auto start = [&](int64_t replica) {
      return static_cast<int>((count * replica + mesh_.data().size() - 1) / mesh_.data().size());
    };
    const int first = start(mesh_.data().rank());
    const int share = start(mesh_.data().rank() + 1) - first;
    // Replicas that shard must all run one schedule. The first has the most microbatches.
    const int scheduled = sharded_ ? start(1) : share;

    SetTraining(options != nullptr);
    internal::Totals totals(/*keep_predictions=*/options == nullptr,
                            /*counts_losses=*/mesh_.tensor().rank() == 0);
    // Nothing in a forward-only schedule holds the first stage back, so evaluation goes in rounds.
    // A stage receives nothing of the next round before it has finished this one.
    const int round =
        options != nullptr ? scheduled : std::max(16, 4 * static_cast<int>(stage_ranks_.size()));
    for (int done = 0; done < scheduled; done += round) {
      Schedule forward_only;
      const Schedule* schedule = &forward_only;
      if (options != nullptr) {
        ABSL_ASSIGN_OR_RETURN(schedule, TrainingSchedule(scheduled));
      } else {
        forward_only = partition::ForwardOnly(stage_ranks_, std::min(round, scheduled - done));
      }
      Executor executor({stack_, options_, *schedule, position(), *mailbox_, load, first + done,
                         seed, &loss_, &totals, options != nullptr ? &*gradients_ : nullptr,
                         sharded_.get(), share - done});
      ABSL_RETURN_IF_ERROR(executor.Run());
    }
    const base::TraceScope trace("reduce");
    if (options != nullptr) {
      ABSL_RETURN_IF_ERROR(gradients_->Finish(totals.squares()));
    }
    return totals.Reduce(mesh_, stage_ranks_.back(), options != nullptr ? options->tally : nullptr,
                         metric_names_);
  }

  const Mesh mesh_;
  module::Stack stack_;
  const LossFunction loss_;
  const PipelineOptions options_;
  const std::vector<int> stage_ranks_;
  const std::unique_ptr<internal::ShardedLayers> sharded_;  // Null without sharding.
  std::optional<internal::Placements> placements_;
  std::optional<internal::Gradients> gradients_;
  std::unique_ptr<internal::Mailbox> mailbox_;
  Schedule schedule_;
  std::list<module::internal::EvaluationMode> evaluating_;  // Empty in training.
  std::set<std::string> metric_names_;
  bool state_checked_ = false;
  int agreed_count_ = 0;
  uint64_t steps_ = 0;
  absl::Status failure_;
};

}  // namespace

const internal::Placements& Pipeline::placements() const {
  TORCH_CHECK(false, "only a pipeline from Pipeline::Create has placements");
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(const Mesh& mesh,
                                                           const module::Layers& layers,
                                                           LossFunction loss,
                                                           PipelineOptions options) {
  ABSL_RETURN_IF_ERROR(layers.Validate());
  if (!loss) return absl::InvalidArgumentError("the loss function is null");
  if (!options.schedule) {
    options.schedule = [](int ranks, int microbatches) {
      return partition::MakeSchedule(partition::ScheduleKind::kOneFOneB, ranks, microbatches);
    };
  }
  const int ranks = mesh.pipeline().size();
  ABSL_ASSIGN_OR_RETURN(const Schedule sample, options.schedule(ranks, 2 * ranks));
  ABSL_RETURN_IF_ERROR(partition::Validate(sample));
  if (sample.ranks() != ranks) {
    return absl::InvalidArgumentError(
        absl::StrCat("the schedule is for ", sample.ranks(), " ranks, not ", ranks));
  }
  ABSL_ASSIGN_OR_RETURN(options.partition,
                        SettlePartition(layers, options.partition, sample.stages()));
  ABSL_RETURN_IF_ERROR(CheckAgreement(mesh.world().group(), Layout(layers, options, sample)));

  std::vector<int> own;
  for (int stage = 0; stage < sample.stages(); ++stage) {
    if (sample.stage_ranks[stage] != mesh.pipeline().rank()) continue;
    const partition::Range range = options.partition[stage];
    for (int layer = range.begin; layer < range.end; ++layer) own.push_back(layer);
  }
  module::internal::Division division = {.peers = internal::PeersOf(mesh.tensor())};
  std::unique_ptr<internal::ShardedLayers> sharded;
  if (options.sharding != Sharding::kNone && mesh.data().size() > 1) {
    ABSL_ASSIGN_OR_RETURN(Group replicas, mesh.data().Duplicate());
    sharded = std::make_unique<internal::ShardedLayers>(
        std::move(replicas), /*stay_whole=*/options.sharding == Sharding::kGradients);
    division.cut = [&](const std::string& name, const std::vector<at::Tensor>& handles) {
      sharded->Cut(layers, name, handles);
    };
  }
  ABSL_ASSIGN_OR_RETURN(
      module::Stack stack,
      module::Stack::CreateDivided(
          layers, {.seed = options.seed, .device = mesh.world().device(), .only = own}, division));
  auto pipeline =
      std::make_unique<MeshPipeline>(mesh, std::move(stack), std::move(loss), std::move(options),
                                     sample.stage_ranks, std::move(sharded));
  ABSL_RETURN_IF_ERROR(base::Catching([&] { return pipeline->Connect(); }));
  return pipeline;
}

}  // namespace baton::dist
