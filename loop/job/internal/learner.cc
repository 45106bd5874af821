#include "baton/loop/job/internal/learner.h"

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/dist/data_parallel/internal/replicate.h"
#include "baton/dist/pipeline/internal/placements.h"
#include "baton/loop/job/internal/parts.h"
#include "baton/loop/job/internal/position.h"

namespace baton::loop::internal {
namespace {

using serialization::Value;

// The checkpoint's entry for the parameters that were frozen or unfrozen during the run.
constexpr char kRequiresGrad[] = "requires_grad";

// Like `serialization::Load`, but also fills tensors that `expand` made.
absl::StatusOr<serialization::LoadReport> LoadInto(const Value& source, module::NamedTensors state,
                                                   const serialization::LoadOptions& options) {
  std::vector<std::pair<at::Tensor, at::Tensor>> staged;
  for (auto& item : state) {
    const at::Tensor compact = dist::internal::Unexpanded(item.value());
    if (compact.numel() == item->numel()) continue;
    item.value() = item->detach().clone(at::MemoryFormat::Contiguous);
    staged.emplace_back(compact, item.value());
  }
  ABSL_ASSIGN_OR_RETURN(auto report, serialization::Load(source, state, options));
  for (const auto& [compact, whole] : staged) {
    compact.copy_(whole.as_strided(compact.sizes(), whole.strides()));
  }
  return report;
}

}  // namespace

Learner::Learner(const dist::Pipeline& pipeline, OptimizerFactory make_optimizer, bool sharded,
                 bool save_frozen)
    : pipeline_(pipeline),
      make_optimizer_(std::move(make_optimizer)),
      sharded_(sharded),
      save_frozen_(save_frozen) {
  // Better to learn now than at the first checkpoint that something cannot be saved.
  for (const auto& item : ModelState()) {
    TORCH_CHECK(item->layout() == at::kStrided && !item->is_quantized(), "'", item.key(),
                "' is not dense, so no checkpoint could hold it; keep it as a plain member");
  }
  AddCohort();
  kind_ = cohorts_.front().kind();
  top_rate_ = cohorts_.front().top_rate();
}

std::vector<std::string> Learner::AddCohort() {
  module::NamedTensors joining;
  for (const auto& item : pipeline_.stack().parameters()) {
    if (item->requires_grad() && trained_.insert(item.key()).second) {
      joining.insert(item.key(), item.value());
    }
  }
  if (cohorts_.empty() || !joining.is_empty()) {
    cohorts_.emplace_back(pipeline_, joining, make_optimizer_, sharded_);
  }
  return joining.keys();
}

void Learner::FollowFreezing() {
  for (std::string& name : AddCohort()) changed_.insert(std::move(name));
  for (const auto& item : pipeline_.stack().parameters()) {
    if (!item->requires_grad() && trained_.contains(item.key())) changed_.insert(item.key());
  }
}

bool Learner::scales() const { return std::ranges::all_of(cohorts_, &Cohort::scales); }

absl::Status Learner::Agree(const dist::Group& world) {
  const at::Tensor top = at::scalar_tensor(top_rate_, at::kDouble);
  ABSL_RETURN_IF_ERROR(world.AllReduce(top, dist::Reduction::kMax));
  top_rate_ = top.item<double>();
  ABSL_ASSIGN_OR_RETURN(const auto kinds, world.AllGatherBytes(kind_));
  kind_ = std::ranges::max(kinds);
  return absl::OkStatus();
}

double Learner::rate() const { return top_rate_ * cohorts_.front().rate_factor(); }

absl::Status Learner::Update(double scale, std::optional<double> rate) {
  for (Cohort& cohort : cohorts_) {
    if (rate) cohort.SetRate(*rate, top_rate_);
    ABSL_RETURN_IF_ERROR(cohort.Update(scale));
  }
  return absl::OkStatus();
}

absl::StatusOr<Learner::Share> Learner::ShareToSave() const {
  Share share;
  for (const Cohort& cohort : cohorts_) ABSL_RETURN_IF_ERROR(cohort.AppendShare(share.trained));
  for (const auto& item : SavedState()) {
    const std::string& name = item.key();
    const dist::internal::Placement& placement = pipeline_.placements().Of(name);
    if (!placement.writes()) continue;
    if (!pipeline_.stack().parameters().contains(name)) {
      share.buffers.push_back({{"model", name}, item->detach().to(at::kCPU, false, true), {}, {}});
    } else if (!trained_.contains(name)) {
      AppendPart({"model", name}, item.value(), placement.extent, share.frozen);
    } else if (changed_.contains(name) && placement.extent.has_origin()) {
      share.buffers.push_back(
          {{kRequiresGrad, name}, at::scalar_tensor(item->requires_grad(), at::kBool), {}, {}});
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
    const bool never_trained =
        !trained_.contains(item.key()) && pipeline_.stack().parameters().contains(item.key());
    if (save_frozen_ || !never_trained) saved.insert(item.key(), item.value());
  }
  return saved;
}

absl::StatusOr<serialization::LoadReport> Learner::Initialize(const Value& weights,
                                                              const serialization::KeyMap& keys,
                                                              bool partial) {
  auto report = LoadInto(
      weights, ModelState(),
      {.strict = !partial, .allow_unexpected = true, .keys = keys, .allow_misshapen = partial});
  if (partial || !absl::IsFailedPrecondition(report.status())) return report;
  return absl::FailedPreconditionError(absl::StrCat(
      report.status().message(),
      "\nTo keep the initial values of those, as for a new head, set JobOptions::partial_init."));
}

absl::Status Learner::RestoreFreezing(const Value& checkpoint) {
  std::vector<std::pair<at::Tensor, bool>> saved;
  for (const auto& item : pipeline_.stack().parameters()) {
    const Value* entry = checkpoint.FindPath({kRequiresGrad, item.key()});
    if (entry == nullptr) continue;
    ABSL_ASSIGN_OR_RETURN(const at::Tensor trains, entry->tensor().Materialize());
    // A parameter that is frozen now has trained before, so it gets its optimizer state back too.
    changed_.insert(item.key());
    saved.emplace_back(item->requires_grad_(), trains.item<bool>());
  }
  FollowFreezing();
  for (const auto& [parameter, trains] : saved) parameter.requires_grad_(trains);
  return absl::OkStatus();
}

absl::Status Learner::Restore(const Value& checkpoint) {
  const Value* kind = checkpoint.FindPath({Position::kEntry, "optimizer"});
  if (!kind_.empty() && kind != nullptr && !kind->as_string().empty() &&
      kind->as_string() != kind_) {
    return absl::FailedPreconditionError(
        absl::StrCat("the optimizer was ", kind->as_string(), " and is now ", kind_));
  }
  ABSL_RETURN_IF_ERROR(RestoreFreezing(checkpoint));
  const Value* found = checkpoint.Find("model");
  Value model = found == nullptr ? Value::Dict() : *found;
  // Each rank checks only the keys of its own layers. The rank with layer 0 also checks keys that
  // belong to no layer.
  const module::Stack& stack = pipeline_.stack();
  const module::NamedTensors state = SavedState();
  model.RemoveIf([&](const Value& key, const Value& /*value*/) {
    const int layer = std::max(stack.layers().LayerOf(key.as_string()), 0);
    return !state.contains(key.as_string()) && stack.module(layer) == nullptr;
  });
  ABSL_RETURN_IF_ERROR(base::Within("it holds another model", LoadInto(model, state, {}).status()));
  for (Cohort& cohort : cohorts_) ABSL_RETURN_IF_ERROR(cohort.Restore(checkpoint));
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
