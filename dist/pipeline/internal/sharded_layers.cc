#include "baton/dist/pipeline/internal/sharded_layers.h"

#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/variable.h>

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::dist::internal {
namespace {

using partition::Pass;
using ::torch::autograd::variable_list;

class ReachLayer : public torch::autograd::FunctionPreHook {
 public:
  ReachLayer(ShardedLayers& layers, int layer) : layers_(layers), layer_(layer) {}

  variable_list operator()(const variable_list& gradients) override {
    const absl::Status status = layers_.Reach(layer_);
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
    return gradients;
  }

 private:
  ShardedLayers& layers_;
  int layer_;
};

// Replaces each count by its sum over `group`.
absl::Status Tally(const Group& group, std::vector<int32_t>& counts) {
  if (counts.empty()) return absl::OkStatus();
  return group.AllReduce(at::from_blob(counts.data(), {std::ssize(counts)}, at::kInt));
}

absl::Status CheckAllOrNone(const ShardedParameter& parameter, int training, const Group& group) {
  if (training == 0 || training == group.size()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("'", parameter.name(), "' is frozen on ",
                                                    group.size() - training, " of ", group.size(),
                                                    " ranks; freeze it on all or on none"));
}

}  // namespace

void ShardedLayers::Cut(const module::Layers& layers, const std::string& name,
                        const std::vector<at::Tensor>& handles) {
  if (!ShardedParameter::CanShard(handles, replicas_.size())) return;
  // A frozen parameter has no gradient to divide.
  if (stay_whole_ && !handles.front().requires_grad()) return;
  ShardedParameter& parameter = parameters_.emplace_back(name, handles, replicas_, stay_whole_);
  by_accumulator_[torch::autograd::impl::try_get_grad_accumulator(parameter.tensor()).get()] =
      &parameter;
  std::set<int> users = {layers.LayerOf(name)};
  for (const auto& tie : layers.ties()) {
    if (tie.front() != name) continue;
    for (const std::string& other : tie) users.insert(layers.LayerOf(other));
  }
  for (const int layer : users) by_layer_[layer].push_back(&parameter);
}

std::set<std::string> ShardedLayers::names() const {
  std::set<std::string> names;
  for (const ShardedParameter& parameter : parameters_) names.insert(parameter.name());
  return names;
}

absl::Status ShardedLayers::AgreeOnFreezing() const {
  std::vector<int32_t> training;
  training.reserve(parameters_.size());
  for (const auto& parameter : parameters_) training.push_back(parameter.tensor().requires_grad());
  ABSL_RETURN_IF_ERROR(Tally(replicas_, training));
  for (size_t i = 0; i < parameters_.size(); ++i) {
    ABSL_RETURN_IF_ERROR(CheckAllOrNone(parameters_[i], training[i], replicas_));
  }
  return absl::OkStatus();
}

absl::Status ShardedLayers::Begin(const std::vector<partition::Action>& actions,
                                  const partition::Partition& partition, bool training) {
  if (training) {
    ABSL_RETURN_IF_ERROR(AgreeOnFreezing());
  }
  for (ShardedParameter& parameter : parameters_) parameter.Begin(training);
  visits_.clear();
  next_ = 0;
  action_ = 0;
  for (int i = 0; i < std::ssize(actions); ++i) {
    if (actions[i].pass == Pass::kWeight) continue;
    PlanAction(i, partition[actions[i].stage], actions[i].pass != Pass::kForward);
  }
  return absl::OkStatus();
}

void ShardedLayers::PlanAction(int action, partition::Range range, bool backward) {
  std::vector<Visit> visits;
  std::set<const ShardedParameter*> seen;
  for (int layer = range.begin; layer < range.end; ++layer) {
    if (!by_layer_.contains(layer)) continue;
    visits.push_back({action, layer, backward, {}});
    for (ShardedParameter* parameter : by_layer_.at(layer)) {
      if (backward && parameter->tensor().requires_grad() && seen.insert(parameter).second) {
        visits.back().to_reduce.push_back(parameter);
      }
    }
  }
  if (backward) absl::c_reverse(visits);
  visits_.insert(visits_.end(), visits.begin(), visits.end());
}

absl::Status ShardedLayers::End() {
  ABSL_RETURN_IF_ERROR(FinishReductions());
  for (const ShardedParameter& parameter : parameters_) parameter.End();
  return absl::OkStatus();
}

absl::Status ShardedLayers::Reach(int layer) {
  if (!by_layer_.contains(layer)) return absl::OkStatus();
  while (!visiting_ || visits_[next_ - 1].layer != layer) {
    if (next_ == visits_.size() || visits_[next_].action != action_) {
      return absl::FailedPreconditionError(absl::StrCat(
          "backward came back to layer ", layer, " after its sharded parameters were freed"));
    }
    ABSL_RETURN_IF_ERROR(Arrive());
  }
  return absl::OkStatus();
}

absl::Status ShardedLayers::EndAction() {
  while (next_ < visits_.size() && visits_[next_].action == action_) ABSL_RETURN_IF_ERROR(Arrive());
  ++action_;
  return Leave();
}

absl::Status ShardedLayers::Arrive() {
  ABSL_RETURN_IF_ERROR(Leave());
  for (size_t i = next_; i < visits_.size() && i <= next_ + 1; ++i) {
    for (ShardedParameter* parameter : by_layer_.at(visits_[i].layer)) parameter->Prefetch();
  }
  const Visit& visit = visits_[next_++];
  visiting_ = true;
  for (ShardedParameter* parameter : by_layer_.at(visit.layer)) {
    // The previous action may still be reducing this same gradient.
    if (visit.backward && absl::c_linear_search(reducing_, parameter)) {
      ABSL_RETURN_IF_ERROR(FinishReductions());
    }
    ABSL_RETURN_IF_ERROR(parameter->Use(visit.backward));
  }
  return absl::OkStatus();
}

absl::Status ShardedLayers::Leave() {
  if (!std::exchange(visiting_, false)) return absl::OkStatus();
  const Visit& visit = visits_[next_ - 1];
  for (ShardedParameter* parameter : by_layer_.at(visit.layer)) {
    parameter->Hide();
    if (!NeededAt(next_, parameter) && !NeededAt(next_ + 1, parameter)) parameter->Release();
  }
  ABSL_RETURN_IF_ERROR(FinishReductions());
  reducing_ = visit.to_reduce;
  for (ShardedParameter* parameter : reducing_) parameter->StartReduction();
  return absl::OkStatus();
}

absl::Status ShardedLayers::FinishReductions() {
  for (ShardedParameter* parameter : reducing_) ABSL_RETURN_IF_ERROR(parameter->FinishReduction());
  reducing_.clear();
  return absl::OkStatus();
}

bool ShardedLayers::NeededAt(size_t visit, const ShardedParameter* parameter) const {
  return visit < visits_.size() &&
         absl::c_linear_search(by_layer_.at(visits_[visit].layer), parameter);
}

void ShardedLayers::CopyViews(int layer, module::Values& values) const {
  if (!by_layer_.contains(layer)) return;
  const auto copy = [&](at::Tensor& value) {
    if (!value.defined() || !value.has_storage()) return;
    const auto viewed = [&](const auto* it) { return value.is_alias_of(it->tensor()); };
    if (absl::c_any_of(by_layer_.at(layer), viewed)) value = value.clone();
  };
  for (at::Tensor& value : values.positional) copy(value);
  for (auto& [name, value] : values.named) copy(value);
}

void ShardedLayers::Watch(torch::autograd::Node& node, int layer) {
  const auto own = by_layer_.find(layer);
  for (const torch::autograd::Edge& edge : node.next_edges()) {
    const auto found = by_accumulator_.find(edge.function.get());
    if (found == by_accumulator_.end()) continue;
    TORCH_CHECK(own != by_layer_.end() && absl::c_linear_search(own->second, found->second), "'",
                found->second->name(), "' is sharded, so only its own layer can use it; ",
                "Tie it, or let that layer return it");
  }
  if (own != by_layer_.end()) node.add_pre_hook(std::make_unique<ReachLayer>(*this, layer));
}

absl::Status ShardedLayers::Publish(const Placements& placements) const {
  std::vector<int32_t> users;
  users.reserve(parameters_.size());
  for (const ShardedParameter& parameter : parameters_) users.push_back(parameter.used());
  ABSL_RETURN_IF_ERROR(Tally(replicas_, users));
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const ShardedParameter& parameter = parameters_[i];
    const Group& stages = *placements.Of(parameter.name()).holders;
    if (stages.size() > 1) {
      std::vector<int32_t> counts = {users[i], parameter.tensor().requires_grad()};
      ABSL_RETURN_IF_ERROR(Tally(stages, counts));
      ABSL_RETURN_IF_ERROR(CheckAllOrNone(parameter, counts[1], stages));
      users[i] = counts[0];
    }
    if (users[i] == 0) continue;
    ABSL_RETURN_IF_ERROR(stages.AllReduce(parameter.gradient()));
    parameter.tensor().mutable_grad() = parameter.gradient();
  }
  return absl::OkStatus();
}

}  // namespace baton::dist::internal
