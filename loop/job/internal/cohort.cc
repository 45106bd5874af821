#include "baton/loop/job/internal/cohort.h"

#include <ATen/ops/zeros.h>
#include <c10/util/Type.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/dist/pipeline/internal/placements.h"
#include "baton/kernels/adamw.h"
#include "baton/loop/job/internal/parts.h"
#include "baton/loop/optimizer_state.h"

namespace baton::loop::internal {
namespace {

using module::internal::Extent;
using serialization::Shard;
using serialization::Value;

// Names an optimizer by the type of its options, so that a subclass of AdamW counts as AdamW.
std::string KindOf(const torch::optim::Optimizer& optimizer) {
  const auto& options = optimizer.defaults();
  const std::string type = c10::demangle(typeid(options).name());
  return std::string(absl::StripSuffix(absl::StripPrefix(type, "torch::optim::"), "Options"));
}

}  // namespace

Cohort::Cohort(const dist::Pipeline& pipeline, const module::NamedTensors& parameters,
               const OptimizerFactory& make_optimizer, bool sharded)
    : parameters_(parameters), placements_(pipeline.placements()), sharded_(sharded) {
  std::map<const dist::Group*, module::NamedTensors> by_holders;
  for (const auto& item : parameters) {
    by_holders[placements_.Of(item.key()).holders].insert(item.key(), item.value());
  }
  // Sort by parameter name, so that all ranks take the groups in one order.
  std::map<std::string, const dist::Group*> order;
  for (const auto& [holders, held] : by_holders) order[held.front().key()] = holders;
  for (const auto& [name, holders] : order) shards_.emplace_back(*holders, by_holders[holders]);
  if (!sharded) optimized_ = parameters;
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
  kind_ = KindOf(*optimizer_);
  const absl::Status savable = OptimizerState(*optimizer_, optimized_.front().value()).status();
  TORCH_CHECK(!absl::IsUnimplemented(savable), savable.message());
}

Cohort::~Cohort() = default;

bool Cohort::scales() const {
  return optimizer_ == nullptr || dynamic_cast<kernels::AdamW*>(optimizer_.get()) != nullptr;
}

double Cohort::top_rate() const {
  return first_rates_.empty() ? 0 : std::ranges::max(first_rates_);
}

double Cohort::rate_factor() const {
  const auto top = std::ranges::max_element(first_rates_);
  if (top == first_rates_.end() || *top == 0) return 1;
  // The user may have changed the learning rates through a pointer of their own.
  return optimizer_->param_groups()[top - first_rates_.begin()].options().get_lr() / *top;
}

void Cohort::SetRate(double rate, double top_rate) {
  for (size_t i = 0; i < first_rates_.size(); ++i) {
    const double ratio = top_rate > 0 ? first_rates_[i] / top_rate : 1;
    optimizer_->param_groups()[i].options().set_lr(rate * ratio);
  }
}

absl::Status Cohort::Update(double scale) {
  if (auto* adamw = dynamic_cast<kernels::AdamW*>(optimizer_.get())) {
    adamw->ScaleNextGradients(scale);
  }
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

absl::Status Cohort::AppendShare(std::vector<Shard>& share) const {
  for (const dist::OptimizerShards& shards : shards_) {
    for (const auto& own : shards.parameters()) {
      const std::string& name = own.key();
      const dist::internal::Placement& placement = placements_.Of(name);
      if (!placement.counted) continue;
      const at::Tensor& held = parameters_[name];
      const int64_t first_row = shards.first_row(name);
      const int64_t rows = held.dim() == 0 ? 1 : own->size(0);
      const Extent extent = placement.extent.Rows(first_row, rows);
      // Read from the parameter, in case `set_data` has given it other memory.
      AppendPart({"model", name}, held.dim() == 0 ? held : held.narrow(0, first_row, rows), extent,
                 share);

      // The factory may have left the parameter out.
      const auto state = OptimizerState(*optimizer_, optimized_[name]);
      if (absl::IsNotFound(state.status())) continue;
      ABSL_RETURN_IF_ERROR(state.status());
      for (const auto& part : *state) {
        std::vector<std::string> path = {"optimizer", "state", name, part.key()};
        if (part->dim() > 0) {
          AppendPart(path, part->narrow(0, sharded_ ? 0 : first_row, rows), extent, share);
        } else if (extent.has_origin()) {
          share.push_back({std::move(path), part.value(), {}, {}});
        }
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Cohort::Restore(const Value& checkpoint) {
  for (const auto& item : optimized_) {
    const Value* saved = checkpoint.FindPath({"optimizer", "state", item.key()});
    if (saved == nullptr) continue;
    ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("the optimizer's state for '", item.key(), "'"),
                                      RestoreState(item.key(), *saved)));
  }
  return absl::OkStatus();
}

absl::Status Cohort::RestoreState(const std::string& name, const Value& saved) {
  const at::Tensor& own = optimized_[name];
  Extent extent = placements_.Of(name).extent;
  if (sharded_ && own.dim() > 0) extent = extent.Rows(first_rows_.at(name), own.size(0));
  // The optimizer is given shapes with no memory behind them, and its own tensors are then filled.
  module::NamedTensors outline;
  for (const auto& [key, value] : saved.entries()) {
    const serialization::LazyTensor& whole = value.tensor();
    at::Tensor& tensor = outline.insert(key.as_string(), at::Tensor());
    if (whole.shape().empty()) {
      ABSL_ASSIGN_OR_RETURN(tensor, whole.Materialize());
    } else {
      tensor = at::zeros({}, own.options()).expand(extent.is_whole() ? whole.shape() : own.sizes());
    }
  }
  ABSL_RETURN_IF_ERROR(SetOptimizerState(*optimizer_, own, outline));
  ABSL_ASSIGN_OR_RETURN(const module::NamedTensors state, OptimizerState(*optimizer_, own));
  for (const auto& part : state) {
    if (part->dim() == 0) continue;
    ABSL_RETURN_IF_ERROR(ReadPartInto(saved.Find(part.key())->tensor(), extent, part.value()));
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
