#include "baton/dist/pipeline/internal/gradients.h"

#include <ATen/ops/cat.h>

#include "absl/status/status_macros.h"
#include "baton/module/internal/gradient_norm.h"

namespace baton::dist::internal {

Gradients::Gradients(const Mesh& mesh, const module::Stack& stack, const Placements& placements,
                     const ShardedLayers* sharded)
    : peers_(mesh.tensor()), placements_(placements), sharded_layers_(sharded) {
  module::NamedTensors untied;
  for (const auto& item : stack.parameters()) {
    const Placement& placement = placements.Of(item.key());
    if (placement.partial) partial_.push_back(item.value());
    if (placement.sharded) sharded_.insert(item.key(), item.value());
    if (!placement.tied && !placement.sharded) untied.insert(item.key(), item.value());
  }
  buckets_.push_back(std::make_unique<Buckets>(mesh.data(), untied, kDefaultBucketBytes));
  for (const auto& tie : stack.layers().ties()) {
    const at::Tensor* parameter = stack.parameters().find(tie.front());
    const Placement& placement = placements.Of(tie.front());
    if (parameter == nullptr || placement.sharded) continue;
    buckets_.push_back(std::make_unique<Buckets>(*placement.holders,
                                                 module::NamedTensors{{tie.front(), *parameter}},
                                                 kDefaultBucketBytes, /*tied=*/true));
  }
  Index();
}

void Gradients::Index() {
  untied_by_stage_.clear();
  for (int index = 0; index < buckets_[0]->size(); ++index) {
    untied_by_stage_[placements_.Of(buckets_[0]->name(index)).stage].push_back(index);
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
  for (const auto& buckets : buckets_) ABSL_RETURN_IF_ERROR(buckets->Finish());
  if (sharded_layers_ != nullptr) {
    ABSL_RETURN_IF_ERROR(sharded_layers_->Publish(placements_));
  }
  ABSL_RETURN_IF_ERROR(SumPartial());
  const auto counted = [&](const std::string& name) { return placements_.Of(name).counted; };
  for (const auto& buckets : buckets_) squares.Add(buckets->SquaresShare(counted));
  std::vector<at::Tensor> rows;
  for (const auto& item : sharded_) {
    if (item->grad().defined() && placements_.Of(item.key()).writes()) rows.push_back(item->grad());
  }
  if (!rows.empty()) squares.Add(module::internal::SumOfSquares(rows));
  return absl::OkStatus();
}

// Tensor ranks run the same graph, so they have gradients for the same parameters.
absl::Status Gradients::SumPartial() const {
  std::vector<at::Tensor> gradients;
  std::vector<at::Tensor> flat;
  for (const at::Tensor& parameter : partial_) {
    if (!parameter.grad().defined()) continue;
    flat.push_back(gradients.emplace_back(parameter.grad()).reshape(-1));
  }
  if (flat.empty()) return absl::OkStatus();
  const at::Tensor all = at::cat(flat);
  ABSL_RETURN_IF_ERROR(peers_.AllReduce(all));
  int64_t offset = 0;
  for (const at::Tensor& gradient : gradients) {
    gradient.copy_(all.narrow(0, offset, gradient.numel()).view(gradient.sizes()));
    offset += gradient.numel();
  }
  return absl::OkStatus();
}

void Gradients::Scale(double factor) const {
  for (const auto& buckets : buckets_) buckets->Scale(factor);
  for (const auto& item : sharded_) {
    if (item->grad().defined()) item->grad().mul_(factor);
  }
}

}  // namespace baton::dist::internal
