#include "baton/module/state_guard.h"

#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/module/stack.h"
#include "baton/module/wrapper.h"

namespace baton::module {
namespace {

// Null for a tensor that has no single address, such as a sparse one.
const void* AddressOf(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.const_data_ptr() : nullptr;
}

bool IsUnder(std::string_view path, std::string_view top) {
  return top.empty() || path == top || (path.starts_with(top) && path[top.size()] == '.');
}

enum class Exempt : uint8_t { kNothing, kBuffers, kAll };

// One walk over every module and wrapper of a model.
struct Census {
  void Add(const torch::nn::Module& module, const StateGuardOptions& options, Exempt what) {
    if (!seen.insert(&module).second) return;
    for (const auto& tensors : {module.parameters(false), module.buffers(false)}) {
      for (const at::Tensor& tensor : tensors) ++handles[tensor.unsafeGetTensorImpl()];
    }
    if (const auto* wrapper = dynamic_cast<const WrapperBase*>(&module)) {
      return Add(*wrapper->inner_module(), options, what);
    }
    if (dynamic_cast<const ExemptFromStateGuard*>(&module) != nullptr) what = Exempt::kAll;
    if (what != Exempt::kAll && options.exempt_if && options.exempt_if(module)) {
      what = options.exempt_only_buffers ? Exempt::kBuffers : Exempt::kAll;
    }
    exempt[&module] = what;
    for (const auto& child : module.children()) Add(*child, options, what);
  }

  std::unordered_set<const torch::nn::Module*> seen;
  std::unordered_map<const torch::nn::Module*, Exempt> exempt;
  std::unordered_map<const void*, size_t> handles;  // For each tensor, its known references.
};

}  // namespace

bool IsBatchNorm(const torch::nn::Module& module) {
  return module.as<torch::nn::BatchNorm1d>() != nullptr ||
         module.as<torch::nn::BatchNorm2d>() != nullptr ||
         module.as<torch::nn::BatchNorm3d>() != nullptr;
}

StateGuard::StateGuard(const torch::nn::Module& module, const StateGuardOptions& options)
    : model_(module) {
  TakeSnapshots(options, nullptr);
}

StateGuard::StateGuard(const Stack& stack, const StateGuardOptions& options) : model_(stack) {
  TakeSnapshots(options, &stack);
}

void StateGuard::TakeSnapshots(const StateGuardOptions& options, const Stack* stack) {
  Census census;
  for (const auto& [path, module] : model_.roots()) census.Add(*module, options, Exempt::kNothing);
  if (stack != nullptr) {
    for (const NamedTensors* tensors : {&stack->parameters(), &stack->buffers()}) {
      for (const auto& item : *tensors) ++census.handles[item->unsafeGetTensorImpl()];
    }
  }
  for (const auto& [path, tensor] : model_.tied()) ++census.handles[tensor.unsafeGetTensorImpl()];

  VisitState(model_, [&](const StateEntry& entry) {
    const auto covers = [&](const std::string& top) { return IsUnder(entry.path, top); };
    const Exempt least = entry.is_buffer ? Exempt::kBuffers : Exempt::kAll;
    if (census.exempt[entry.owner] >= least || std::ranges::any_of(options.exempt, covers)) return;
    const at::Tensor& tensor = entry.tensor;
    ++census.handles[tensor.unsafeGetTensorImpl()];
    snapshots_.push_back({.entry = entry,
                          .storage = std::nullopt,
                          .address = AddressOf(tensor),
                          .device = tensor.device(),
                          .dtype = tensor.dtype(),
                          .sizes = tensor.sizes().vec(),
                          .known_handles = std::nullopt});
    if (tensor.has_storage()) snapshots_.back().storage = tensor.storage().getWeakStorageImpl();
  });
  for (Snapshot& snapshot : snapshots_) {
    const size_t known = census.handles[snapshot.entry.tensor.unsafeGetTensorImpl()];
    if (snapshot.entry.tensor.use_count() > known) snapshot.known_handles = known;
  }
}

std::string StateGuard::Difference(const Snapshot& before, const at::Tensor& now) {
  if (now.device() != before.device) {
    return c10::str("moved from ", before.device, " to ", now.device());
  }
  if (now.dtype() != before.dtype || now.sizes() != before.sizes) {
    return c10::str("changed from ", before.dtype, at::IntArrayRef(before.sizes), " to ",
                    now.dtype(), now.sizes());
  }
  const bool same_storage = !before.storage || now.storage().unsafeGetStorageImpl() ==
                                                   before.storage->_unsafe_get_target();
  if (!now.is_same(before.entry.tensor) || !same_storage || AddressOf(now) != before.address) {
    return "was reassigned";
  }
  return "";
}

absl::Status StateGuard::Check() const {
  // Counted first, since the walk below makes handles of its own.
  std::vector<bool> abandoned;
  abandoned.reserve(snapshots_.size());
  for (const Snapshot& before : snapshots_) {
    abandoned.push_back(before.known_handles == before.entry.tensor.use_count());
  }
  std::map<std::pair<std::string, bool>, at::Tensor> state;
  VisitState(model_, [&](const StateEntry& e) { state[{e.path, e.is_buffer}] = e.tensor; });

  constexpr int kMostListed = 20;
  std::vector<std::string> faults;
  int count = 0;
  for (size_t i = 0; i < snapshots_.size(); ++i) {
    const StateEntry& entry = snapshots_[i].entry;
    const auto now = state.find({entry.path, entry.is_buffer});
    std::string fault = now == state.end() ? "was removed" : Difference(snapshots_[i], now->second);
    if (fault.empty() && abandoned[i]) fault = "was reassigned with =";
    if (fault.empty() || ++count > kMostListed) continue;
    faults.push_back(
        absl::StrCat(entry.is_buffer ? "buffer '" : "parameter '", entry.path, "' ", fault));
  }
  if (count == 0) return absl::OkStatus();
  if (count > kMostListed) faults.push_back(absl::StrCat("and ", count - kMostListed, " more"));
  return absl::FailedPreconditionError(absl::StrCat(
      absl::StrJoin(faults, "; "),
      ". Update state in place, with tensor.copy_(value) under torch::NoGradGuard, or derive the "
      "module from baton::module::ExemptFromStateGuard"));
}

}  // namespace baton::module
