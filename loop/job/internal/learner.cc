#include "baton/loop/job/internal/learner.h"

#include <ATen/ops/scalar_tensor.h>
#include <c10/util/Type.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/kernels/adamw.h"
#include "baton/loop/job/internal/position.h"
#include "baton/loop/optimizer_state.h"

namespace baton::loop::internal {
namespace {

using serialization::Shard;
using serialization::Value;

// `rows`, which begin at `first_row` of a tensor shaped like `whole`.
Shard RowsOf(std::vector<std::string> path, const at::Tensor& rows, const at::Tensor& whole,
             int64_t first_row) {
  Shard shard{std::move(path), rows.detach(), {}, {}};
  if (rows.sizes() == whole.sizes()) return shard;
  shard.global_shape = whole.sizes().vec();
  shard.offsets.resize(whole.dim());
  shard.offsets[0] = first_row;
  return shard;
}

// By its options, which a subclass shares with the optimizer whose state it keeps.
std::string KindOf(const torch::optim::Optimizer& optimizer) {
  const auto& options = optimizer.defaults();
  const std::string type = c10::demangle(typeid(options).name());
  return std::string(absl::StripSuffix(absl::StripPrefix(type, "torch::optim::"), "Options"));
}

}  // namespace

Learner::Learner(const dist::Pipeline& pipeline, const OptimizerFactory& make_optimizer,
                 bool sharded, bool save_frozen)
    : pipeline_(pipeline), sharded_(sharded), save_frozen_(save_frozen) {
  const module::NamedTensors& parameters = pipeline.stack().parameters();
  // Better to learn now than at the first checkpoint that something cannot be saved.
  for (const auto& item : ModelState()) {
    TORCH_CHECK(item->layout() == at::kStrided && !item->is_quantized(), "'", item.key(),
                "' is not dense, so no checkpoint could hold it; keep it as a plain member");
  }
  std::set<std::string> tied;
  for (const auto& tie : pipeline.stack().layers().ties()) tied.insert(tie.front());
  module::NamedTensors untied;
  for (const auto& item : parameters) {
    if (!tied.contains(item.key())) untied.insert(item.key(), item.value());
    if (!sharded && item->requires_grad()) optimized_.insert(item.key(), item.value());
  }
  if (!untied.is_empty()) shards_.emplace_back(pipeline.HoldersOf(untied.front().key()), untied);
  for (const std::string& name : tied) {
    if (!parameters.contains(name)) continue;
    shards_.emplace_back(pipeline.HoldersOf(name), module::NamedTensors{{name, parameters[name]}});
  }
  for (size_t i = 0; sharded && i < shards_.size(); ++i) {
    for (const auto& share : shards_[i].parameters()) {
      optimized_.insert(share.key(), share.value());
      first_rows_[share.key()] = shards_[i].first_row(share.key());
    }
  }
  if (optimized_.is_empty()) return;

  optimizer_ = make_optimizer(optimized_);
  TORCH_CHECK(optimizer_ != nullptr && !optimizer_->param_groups().empty(),
              "the optimizer factory returned null, or an optimizer with no group");
  for (const auto& group : optimizer_->param_groups()) {
    first_rates_.push_back(group.options().get_lr());
  }
  top_rate_ = std::ranges::max(first_rates_);
  kind_ = KindOf(*optimizer_);
  const absl::Status savable = OptimizerState(*optimizer_, optimized_.front().value()).status();
  TORCH_CHECK(!absl::IsUnimplemented(savable), savable.message());
}

Learner::~Learner() = default;

bool Learner::scales() const { return dynamic_cast<kernels::AdamW*>(optimizer_.get()) != nullptr; }

absl::Status Learner::Agree(const dist::Group& world) {
  const at::Tensor top = at::scalar_tensor(top_rate_, at::kDouble);
  ABSL_RETURN_IF_ERROR(world.AllReduce(top, dist::Reduction::kMax));
  top_rate_ = top.item<double>();
  ABSL_ASSIGN_OR_RETURN(const auto kinds, world.AllGatherBytes(kind_));
  kind_ = std::ranges::max(kinds);
  return absl::OkStatus();
}

double Learner::rate() const {
  const auto top = std::ranges::max_element(first_rates_);
  if (top == first_rates_.end() || *top == 0) return top_rate_;
  // The user may have changed the rates through a pointer of their own.
  const auto& group = optimizer_->param_groups()[top - first_rates_.begin()];
  return top_rate_ * (group.options().get_lr() / *top);
}

absl::Status Learner::Update(double scale, std::optional<double> rate) {
  for (size_t i = 0; rate && i < first_rates_.size(); ++i) {
    const double ratio = top_rate_ > 0 ? first_rates_[i] / top_rate_ : 1;
    optimizer_->param_groups()[i].options().set_lr(*rate * ratio);
  }
  if (scales()) static_cast<kernels::AdamW&>(*optimizer_).ScaleNextGradients(scale);
  // One optimizer serves every set of shards, so their steps nest around its own.
  absl::Status status;
  const std::function<void(size_t)> step_within = [&](size_t level) {
    if (sharded_ && level < shards_.size()) {
      status.Update(shards_[level].Step([&] { step_within(level + 1); }));
    } else if (optimizer_) {
      optimizer_->step();
    }
  };
  step_within(0);
  return status;
}

absl::StatusOr<Learner::Share> Learner::ShareToSave() const {
  const module::Stack& stack = pipeline_.stack();
  Share share;
  for (const dist::OptimizerShards& shards : shards_) {
    for (const auto& own : shards.parameters()) {
      const std::string& name = own.key();
      const at::Tensor& whole = stack.parameters()[name];
      const int64_t first_row = shards.first_row(name);
      share.trained.push_back(RowsOf({"model", name}, own.value(), whole, first_row));

      // The factory may have left the parameter out.
      const auto state = OptimizerState(*optimizer_, optimized_[name]);
      if (absl::IsNotFound(state.status())) continue;
      ABSL_RETURN_IF_ERROR(state.status());
      for (const auto& part : *state) {
        std::vector<std::string> path = {"optimizer", "state", name, part.key()};
        if (part->dim() > 0) {
          const at::Tensor rows = part->narrow(0, sharded_ ? 0 : first_row, own->size(0));
          share.trained.push_back(RowsOf(std::move(path), rows, whole, first_row));
        } else if (first_row == 0) {
          share.trained.push_back({std::move(path), part.value(), {}, {}});
        }
      }
    }
  }
  for (const auto& item : SavedState()) {
    const bool is_parameter = stack.parameters().contains(item.key());
    if (pipeline_.HoldersOf(item.key()).rank() != 0) continue;
    if (!is_parameter) {
      share.buffers.push_back(
          {{"model", item.key()}, item->detach().to(at::kCPU, false, true), {}, {}});
    } else if (!item->requires_grad()) {
      share.frozen.push_back({{"model", item.key()}, item.value(), {}, {}});
    }
  }
  return share;
}

module::NamedTensors Learner::ModelState() const {
  module::NamedTensors state;
  for (const auto* tensors : {&pipeline_.stack().parameters(), &pipeline_.stack().buffers()}) {
    for (const auto& item : *tensors) {
      if (item->defined()) state.insert(item.key(), item.value());
    }
  }
  return state;
}

module::NamedTensors Learner::SavedState() const {
  module::NamedTensors saved;
  for (const auto& item : ModelState()) {
    const bool frozen =
        !item->requires_grad() && pipeline_.stack().parameters().contains(item.key());
    if (save_frozen_ || !frozen) saved.insert(item.key(), item.value());
  }
  return saved;
}

absl::Status Learner::Initialize(const Value& weights, const serialization::KeyMap& keys) {
  return serialization::Load(weights, ModelState(), {.allow_unexpected = true, .keys = keys})
      .status();
}

absl::Status Learner::Restore(const Value& checkpoint) {
  const Value* kind = checkpoint.FindPath({Position::kEntry, "optimizer"});
  if (optimizer_ && kind != nullptr && !kind->as_string().empty() && kind->as_string() != kind_) {
    return absl::FailedPreconditionError(
        absl::StrCat("the optimizer was ", kind->as_string(), " and is now ", kind_));
  }
  const Value* found = checkpoint.Find("model");
  Value model = found == nullptr ? Value::Dict() : *found;
  // The rest is for other ranks to check. Rank 0's first layer answers for what belongs to no
  // layer.
  const module::Stack& stack = pipeline_.stack();
  const module::NamedTensors state = SavedState();
  model.RemoveIf([&](const Value& key, const Value& /*value*/) {
    const int layer = std::max(stack.layers().LayerOf(key.as_string()), 0);
    return !state.contains(key.as_string()) && stack.module(layer) == nullptr;
  });
  ABSL_RETURN_IF_ERROR(
      base::Within("it holds another model", serialization::Load(model, state).status()));
  for (const auto& item : optimized_) {
    const Value* saved = checkpoint.FindPath({"optimizer", "state", item.key()});
    if (saved == nullptr) continue;
    ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("the optimizer's state for '", item.key(), "'"),
                                      RestoreOptimizer(item.key(), *saved)));
  }
  return absl::OkStatus();
}

absl::Status Learner::RestoreOptimizer(const std::string& name, const Value& saved) {
  const at::Tensor& own = optimized_[name];
  module::NamedTensors state;
  for (const auto& [key, value] : saved.entries()) {
    serialization::LazyTensor part = value.tensor();
    if (sharded_ && !part.shape().empty()) {
      ABSL_ASSIGN_OR_RETURN(part, part.Narrow(0, first_rows_.at(name), own.size(0)));
    }
    ABSL_ASSIGN_OR_RETURN(at::Tensor tensor, part.Materialize());
    state.insert(key.as_string(), std::move(tensor));
  }
  return SetOptimizerState(*optimizer_, own, state);
}

}  // namespace baton::loop::internal
