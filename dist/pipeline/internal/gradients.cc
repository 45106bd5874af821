#include "baton/dist/pipeline/internal/gradients.h"

#include <algorithm>
#include <set>

#include "absl/status/status_macros.h"

namespace baton::dist::internal {

absl::StatusOr<Gradients> Gradients::Create(const Mesh& mesh, const module::Stack& stack,
                                            const partition::Partition& partition,
                                            const std::vector<int>& stage_ranks) {
  const auto stage_of = [&](const std::string& name) {
    const int layer = stack.layers().LayerOf(name);
    const auto holds = [&](const partition::Range& range) { return layer < range.end; };
    return static_cast<int>(std::ranges::find_if(partition, holds) - partition.begin());
  };
  Gradients gradients(mesh.data());
  gradients.buckets_.emplace_back();
  for (const auto& tie : stack.layers().ties()) {
    const at::Tensor* parameter = stack.parameters().find(tie.front());
    if (parameter == nullptr) continue;
    std::set<int> ranks;
    for (const std::string& name : tie) {
      for (int replica = 0; replica < mesh.data().size(); ++replica) {
        ranks.insert(mesh.WorldRank(stage_ranks[stage_of(name)], replica));
      }
    }
    ABSL_ASSIGN_OR_RETURN(Group holders,
                          mesh.world().group().Subgroup({ranks.begin(), ranks.end()}));
    gradients.buckets_.push_back(
        std::make_unique<Buckets>(holders, module::NamedTensors{{tie.front(), *parameter}},
                                  kDefaultBucketBytes, /*tied=*/true));
    gradients.tie_holders_.emplace(tie.front(), std::move(holders));
  }
  module::NamedTensors untied;
  for (const auto& item : stack.parameters()) {
    if (gradients.tie_holders_.contains(item.key())) continue;
    untied.insert(item.key(), item.value());
    gradients.untied_stages_[item.key()] = stage_of(item.key());
  }
  gradients.buckets_[0] = std::make_unique<Buckets>(mesh.data(), untied, kDefaultBucketBytes);
  gradients.Index();
  return gradients;
}

void Gradients::Index() {
  untied_by_stage_.clear();
  for (int index = 0; index < buckets_[0]->size(); ++index) {
    untied_by_stage_[untied_stages_.at(buckets_[0]->name(index))].push_back(index);
  }
  sinks_.clear();
  for (const auto& buckets : buckets_) {
    for (int i = 0; i < buckets->size(); ++i) sinks_.push_back(&buckets->sink(i));
  }
}

void Gradients::Begin() {
  bool grew = false;
  for (const auto& buckets : buckets_) grew |= buckets->Begin();
  if (grew) Index();
  for (const module::GradientSink* sink : sinks_) sink->parameter().mutable_grad().reset();
}

void Gradients::Arm(int stage) {
  for (const int index : untied_by_stage_[stage]) buckets_[0]->Arm(index);
}

void Gradients::Close(int stage) {
  for (const int index : untied_by_stage_[stage]) buckets_[0]->Close(index);
}

absl::Status Gradients::Finish(module::internal::Sum& squares) {
  for (const auto& buckets : buckets_) buckets->CloseAll();
  for (const auto& buckets : buckets_) {
    ABSL_RETURN_IF_ERROR(buckets->Finish());
    squares.Add(buckets->SquaresShare());
  }
  return absl::OkStatus();
}

void Gradients::Scale(double factor) const {
  for (const auto& buckets : buckets_) buckets->Scale(factor);
}

const Group& Gradients::HoldersOf(const std::string& name) const {
  const auto tie = tie_holders_.find(name);
  return tie == tie_holders_.end() ? replicas_ : tie->second;
}

}  // namespace baton::dist::internal
