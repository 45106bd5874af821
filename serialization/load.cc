#include "baton/serialization/load.h"

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/module/internal/extent.h"
#include "baton/serialization/internal/parallel.h"
#include "baton/serialization/internal/read_boxes.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/write/transform.h"

namespace baton::serialization {
namespace {

using internal::Quoted;
using module::NamedTensors;

struct Copy {
  std::string key;
  LazyTensor from;
  at::Tensor to;
  module::internal::Extent extent;  // What `to` holds of `from`.
  bool transformed;
};

// The result refers to `cast`.
LazyTensor WithCast(const LazyTensor& tensor, const internal::Cast& cast) {
  if (!cast) return tensor;
  auto spec = std::make_shared<internal::TensorSpec>(tensor.spec());
  spec->cast = &cast;
  return LazyTensor(std::move(spec));
}

absl::Status Read(const Copy& copy, const internal::Cast& cast) {
  if (copy.extent.is_whole()) return WithCast(copy.from, cast).ReadInto(copy.to);
  LazyTensor whole = copy.from;
  if (copy.transformed) {
    // Read the tensor once, since reading each box would run the transform again.
    ABSL_ASSIGN_OR_RETURN(const at::Tensor data, copy.from.Materialize());
    whole = LazyTensor(data);
  }
  return internal::ReadBoxes(WithCast(whole, cast), copy.extent, copy.to);
}

struct Plan {
  LoadReport report;
  // The copies, grouped by the storage that they write to, so that no two threads write to the same
  // memory.
  std::vector<std::vector<Copy>> groups;
};

NamedTensors TensorsOf(const module::ModelView& model) {
  NamedTensors tensors;
  module::VisitState(model, [&](const module::StateEntry& entry) {
    if (!tensors.contains(entry.path)) tensors.insert(entry.path, entry.tensor);
  });
  return tensors;
}

bool SameView(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.scalar_type() == b.scalar_type() &&
         a.sizes() == b.sizes() && a.strides() == b.strides();
}

class Planner {
 public:
  Planner(const Value& source, const KeyMap& keys)
      : keys_(keys),
        transform_(std::make_shared<const KeyMap::Transform>(keys.on_load)),
        saved_(Flatten(source)) {
    for (const FlatTensor& named : saved_) {
      const auto [entry, fresh] = sources_.try_emplace(named.name, Source{&named.tensor});
      entry->second.ambiguous = !fresh;
    }
  }

  absl::Status Add(const std::string& name, const at::Tensor& tensor) {
    std::string key = keys_.key ? keys_.key(name) : name;
    if (!tensor.defined() || (keys_.key && key.empty())) return absl::OkStatus();
    if (tensor.is_meta() || tensor.layout() != at::kStrided || tensor.is_quantized()) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot load into ", name, ", which is a meta, sparse or quantized tensor"));
    }
    const auto found = sources_.find(key);
    if (found == sources_.end()) {
      absent_.emplace_back(std::move(key), tensor);
      return absl::OkStatus();
    }
    Source& source = found->second;
    source.used = true;
    if (source.ambiguous || !source.tensor->has_data()) {
      return absl::FailedPreconditionError(absl::StrCat(
          Quoted(key), source.ambiguous ? " is the dotted name of two tensors in the checkpoint"
                                        : " was saved as a meta tensor, and has no data"));
    }
    ABSL_ASSIGN_OR_RETURN(LazyTensor from, internal::Transformed(*source.tensor, name, transform_));
    // Before PyTorch 0.4, a scalar was saved with one dimension.
    const bool old_scalar = tensor.dim() == 0 && from.shape().equals({1});
    module::internal::Extent extent = module::internal::ExtentOf(tensor);
    if (from.shape() != at::IntArrayRef(extent.whole_shape) && !old_scalar) {
      plan_.report.misshapen.push_back({key, from.shape().vec(), extent.whole_shape});
      return absl::OkStatus();
    }
    plan_.report.loaded.push_back(key);
    const at::Tensor to = old_scalar ? tensor.detach().unsqueeze(0) : tensor;
    std::vector<Copy>& group = GroupOf(tensor);
    // Of a tied tensor's names the last wins, as in PyTorch, so the others need no reading.
    std::erase_if(group, [&](const Copy& copy) { return SameView(copy.to, to); });
    const bool transformed = &from.spec() != &source.tensor->spec();
    group.push_back({std::move(key), std::move(from), to, std::move(extent), transformed});
    return absl::OkStatus();
  }

  Plan Finish() && {
    for (const auto& [key, tensor] : absent_) {
      const auto tied = [&view = tensor](const Copy& copy) {
        return view.numel() > 0 && SameView(copy.to, view);
      };
      if (std::ranges::none_of(GroupOf(tensor), tied)) plan_.report.missing.push_back(key);
    }
    for (const FlatTensor& named : saved_) {
      if (sources_.at(named.name).used || (keys_.ignore && keys_.ignore(named.name))) continue;
      plan_.report.unexpected.push_back(named.name);
    }
    return std::move(plan_);
  }

 private:
  struct Source {
    const LazyTensor* tensor;
    bool ambiguous = false;
    bool used = false;
  };

  std::vector<Copy>& GroupOf(const at::Tensor& tensor) {
    const auto [entry, fresh] =
        group_indices_.try_emplace(tensor.storage().unsafeGetStorageImpl(), plan_.groups.size());
    if (fresh) plan_.groups.emplace_back();
    return plan_.groups[entry->second];
  }

  const KeyMap& keys_;
  std::shared_ptr<const KeyMap::Transform> transform_;
  std::vector<FlatTensor> saved_;
  absl::flat_hash_map<std::string_view, Source> sources_;
  absl::flat_hash_map<const void*, size_t> group_indices_;
  std::vector<std::pair<std::string, at::Tensor>> absent_;
  Plan plan_;
};

absl::StatusOr<Plan> MakePlan(const Value& source, const NamedTensors& into, const KeyMap& keys) {
  return base::Catching([&]() -> absl::StatusOr<Plan> {
    Planner planner(source, keys);
    for (const auto& item : into) ABSL_RETURN_IF_ERROR(planner.Add(item.key(), item.value()));
    return std::move(planner).Finish();
  });
}

absl::Status Judge(LoadReport report, const Value& source, const LoadOptions& options) {
  const bool nothing_matched = report.loaded.empty() && report.misshapen.empty();
  if (!options.strict) report.missing.clear();
  if (!options.strict || options.allow_unexpected) report.unexpected.clear();
  if (options.allow_misshapen) report.misshapen.clear();
  const std::string faults = report.ToString();
  if (faults.empty()) return absl::OkStatus();
  std::string hint;
  for (const auto& [key, child] : source.entries()) {
    if (nothing_matched && !report.missing.empty() && child.Find(report.missing[0]) != nullptr) {
      hint = absl::StrCat("\nThe tensors seem to be under ", key.ToString(), "; load that entry.");
    }
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the checkpoint does not fit, so nothing was loaded:\n", faults, hint));
}

}  // namespace

std::string LoadReport::ToString(size_t max_keys) const {
  std::vector<std::string> lines;
  const auto add = [&](std::string_view label, const auto& faults, const auto& describe) {
    if (faults.empty()) return;
    std::vector<std::string> parts;
    for (size_t i = 0; i < std::min(faults.size(), max_keys); ++i) {
      parts.push_back(describe(faults[i]));
    }
    if (parts.size() < faults.size()) parts.emplace_back("...");
    lines.push_back(absl::StrCat(faults.size(), " ", label, ": ", absl::StrJoin(parts, ", ")));
  };
  const auto quote = [](const std::string& key) { return Quoted(key); };
  add("missing", missing, quote);
  add("unexpected", unexpected, quote);
  add("mis-shaped", misshapen, [](const Misshapen& fault) {
    return absl::StrCat(Quoted(fault.key), " is [", absl::StrJoin(fault.found, ", "),
                        "] instead of [", absl::StrJoin(fault.wanted, ", "), "]");
  });
  return absl::StrJoin(lines, "\n");
}

absl::StatusOr<LoadReport> Load(const Value& source, const NamedTensors& into,
                                const LoadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Plan plan, MakePlan(source, into, options.keys));
  ABSL_RETURN_IF_ERROR(Judge(plan.report, source, options));
  const at::ThreadLocalState modes;  // Such as inference mode, which the destinations may need.
  const auto load_group = [&](int64_t i) -> absl::Status {
    const at::ThreadLocalStateGuard guard(modes);
    for (const Copy& copy : plan.groups[i]) {
      const absl::Status status = Read(copy, options.keys.cast);
      if (!status.ok()) return base::Within(absl::StrCat("loading ", Quoted(copy.key)), status);
    }
    return absl::OkStatus();
  };
  // A device's current stream belongs to the calling thread, so only that one may copy to it.
  const bool on_cpu = std::ranges::all_of(
      into, [](const auto& item) { return !item.value().defined() || item.value().is_cpu(); });
  ABSL_RETURN_IF_ERROR(internal::ParallelFor(std::ssize(plan.groups),
                                             on_cpu ? at::get_num_threads() : 1, load_group));
  return std::move(plan.report);
}

absl::StatusOr<LoadReport> Load(const Value& source, const module::ModelView& into,
                                const LoadOptions& options) {
  return Load(source, TensorsOf(into), options);
}

absl::StatusOr<LoadReport> CheckLoad(const Value& source, const NamedTensors& into,
                                     const KeyMap& keys) {
  ABSL_ASSIGN_OR_RETURN(Plan plan, MakePlan(source, into, keys));
  return std::move(plan.report);
}

absl::StatusOr<LoadReport> CheckLoad(const Value& source, const module::ModelView& into,
                                     const KeyMap& keys) {
  return CheckLoad(source, TensorsOf(into), keys);
}

Value StateOf(const NamedTensors& tensors, const KeyMap& keys) {
  Value state = Value::Dict();
  for (const auto& item : tensors) {
    if (!item->defined()) continue;
    if (!module::internal::ExtentOf(item.value()).is_whole()) {
      throw std::invalid_argument(absl::StrCat("this rank holds only a part of ",
                                               Quoted(item.key()), "; use Job::Export to save it"));
    }
    state.Set(item.key(), item.value().detach());
  }
  if (!keys.key && !keys.on_save) return state;
  absl::StatusOr<Value> mapped = MapKeys(state, keys);
  if (!mapped.ok()) throw std::invalid_argument(std::string(mapped.status().message()));
  return *std::move(mapped);
}

Value StateOf(const module::ModelView& model, const KeyMap& keys) {
  return StateOf(TensorsOf(model), keys);
}

absl::StatusOr<Value> StatefulModule::SaveState() const {
  return MapKeys(StateOf(module_), options_.keys);
}

absl::Status StatefulModule::LoadState(const Value& state) {
  return Load(state, module_, options_).status();
}

}  // namespace baton::serialization
