#include "baton/checkpoint/internal/kept_outputs.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

namespace baton::checkpoint::internal {
namespace {

std::vector<const c10::StorageImpl*> StoragesIn(c10::ArrayRef<c10::IValue> values) {
  std::vector<const c10::StorageImpl*> storages;
  ForEachTensorIn(values, [&](const at::Tensor& tensor) { storages.push_back(StorageOf(tensor)); });
  return storages;
}

// Returns the grad mode, and the types and shapes of the arguments. This tells calls of one op
// apart, so that a recomputation that diverges gets no other call's outputs.
std::vector<int64_t> Signature(const OpCall& call) {
  std::vector<int64_t> signature = {c10::GradMode::is_enabled()};
  ForEachTensorIn(call.arguments(), [&](const at::Tensor& tensor) {
    signature.push_back(-1 - static_cast<int64_t>(tensor.scalar_type()));
    if (tensor.is_nested()) return;
    signature.insert(signature.end(), tensor.sizes().begin(), tensor.sizes().end());
  });
  return signature;
}

bool IsDefinedTensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

bool IsDenseTensor(const c10::IValue& value) {
  return IsDefinedTensor(value) && value.toTensor().has_storage() && !value.toTensor().is_nested();
}

}  // namespace

void KeptOutputs::Record(const OpCall& call, size_t position, const RecomputeOptions& options,
                         const GeneratorStates& generators, absl::FunctionRef<void()> run) {
  const std::string& name = call.schema.name();
  const bool functional = !call.schema.hasAnyAliasInfo();
  const bool kernel = functional && name.starts_with("baton::");
  // A custom function runs without gradients, and may write to an ATen op's output through a
  // pointer, unseen. So without gradients, only the outputs of custom ops are sure to be final.
  const bool keep = functional && options.mode == Mode::kSelective &&
                    (c10::GradMode::is_enabled() || !name.starts_with("aten::")) && options.keep &&
                    options.keep(name);
  if (!keep && !kernel && by_storage_.empty() && !unneeded_now_) return run();

  CopyBeforeWrite(call);
  Storages arguments = StoragesIn(call.arguments());
  Entry* entry = nullptr;
  if (keep || kernel) {
    entry = &entries_.emplace_back(
        Entry{.schema = &call.schema, .position = position, .signature = Signature(call)});
  }
  const GeneratorStates before = keep ? generators.Now() : GeneratorStates();
  run();

  size_t made = 0;
  size_t aliased = 0;
  ForEachTensorIn(call.results(), [&](const at::Tensor& result) {
    ++(std::ranges::count(arguments, StorageOf(result)) > 0 ? aliased : made);
    // Not every alias shares its base's version: the one that ends `matmul` does not.
    const auto kept = by_storage_.find(StorageOf(result));
    if (kept != by_storage_.end()) kept->second->versions.emplace_back(result);
  });
  if (made > 0 || aliased == 0 || call.schema.is_mutable()) unneeded_now_.reset();
  if (entry == nullptr || aliased > 0) return;

  if (keep && std::ranges::none_of(call.results(), &c10::IValue::isList)) {
    Keep(call, *entry);
    if (GeneratorStates after = generators.Now(); after != before) {
      entry->generators_after = std::move(after);
    }
  }
  if (kernel && std::ranges::all_of(call.results(), IsDenseTensor)) {
    unneeded_now_ = Unneeded{.entry = entry, .arguments = std::move(arguments)};
    ForEachTensorIn(call.results(), [this](const at::Tensor& result) {
      unneeded_now_->blanks.push_back(
          {c10::DimVector(result.sizes()), c10::DimVector(result.strides()), result.options()});
    });
  }
}

void KeptOutputs::Keep(const OpCall& call, Entry& entry) {
  entry.results = call.results().vec();
  for (c10::IValue& result : entry.results) {
    if (!IsDefinedTensor(result)) continue;
    result = result.toTensor().tensor_data();
    entry.versions.emplace_back(result.toTensor());
    if (const auto* storage = StorageOf(result.toTensor())) by_storage_[storage] = &entry;
  }
}

void KeptOutputs::CopyBeforeWrite(const OpCall& call) {
  for (size_t i = 0; i < call.arguments().size(); ++i) {
    ForEachTensorIn(call.arguments()[i], [&](const at::Tensor& tensor) {
      const auto kept = by_storage_.find(StorageOf(tensor));
      if (kept == by_storage_.end() || !call.Writes(i)) return;
      Entry& entry = *kept->second;
      // An earlier change that went through no op has already made the results unusable.
      const bool spoilt = std::ranges::any_of(entry.versions, &VersionWatch::changed);
      for (c10::IValue& result : entry.results) {
        if (!IsDefinedTensor(result)) continue;
        by_storage_.erase(StorageOf(result.toTensor()));
        if (!spoilt) result = result.toTensor().clone();
      }
      if (spoilt) entry.results.clear();
      entry.versions.clear();
    });
  }
}

void KeptOutputs::OnSave(const at::Tensor& tensor) {
  if (unneeded_now_ && std::ranges::count(unneeded_now_->arguments, StorageOf(tensor)) == 0) {
    unneeded_now_.reset();
  }
  unneeded_at_last_save_ = unneeded_now_;
}

void KeptOutputs::Finish(std::optional<size_t> stop, Saver* saver) {
  if (stop && unneeded_at_last_save_) {
    unneeded_at_last_save_->entry->results.clear();
    unneeded_at_last_save_->entry->blanks = std::move(unneeded_at_last_save_->blanks);
  }
  unneeded_now_ = unneeded_at_last_save_ = std::nullopt;
  by_storage_ = {};
  while (stop && !entries_.empty() && entries_.back().position >= *stop) entries_.pop_back();
  for (Entry& entry : entries_) {
    entry.saved.resize(entry.results.size());
    for (size_t i = 0; i < entry.results.size(); ++i) {
      if (!IsDefinedTensor(entry.results[i])) continue;
      const at::Tensor tensor = std::exchange(entry.results[i], {}).toTensor();
      if (saver != nullptr) saver->Count(tensor);
      entry.saved[i] = HoldIn(saver, tensor);
    }
  }
}

void KeptOutputs::Fetch() {
  for (Entry& entry : entries_) {
    bool intact = std::ranges::none_of(entry.versions, &VersionWatch::changed);
    for (size_t i = 0; intact && i < entry.saved.size(); ++i) {
      if (entry.saved[i] == nullptr) continue;
      const at::Tensor tensor = entry.saved[i]->Get();
      intact = tensor.defined();
      if (intact) entry.results[i] = tensor.tensor_data();
    }
    entry.saved.clear();
    if (!intact) entry.results.clear();
  }
}

bool KeptOutputs::Replay(const OpCall& call, size_t position) {
  while (!entries_.empty() && entries_.front().position < position) entries_.pop_front();
  if (entries_.empty() || entries_.front().position != position ||
      entries_.front().schema != &call.schema || entries_.front().signature != Signature(call)) {
    return false;
  }
  Entry entry = std::move(entries_.front());
  entries_.pop_front();
  for (const auto& [sizes, strides, options] : entry.blanks) {
    entry.results.emplace_back(at::empty_strided(sizes, strides, options));
  }
  if (entry.results.empty()) return false;
  call.stack.resize(call.stack.size() - call.arguments().size());
  for (c10::IValue& result : entry.results) call.stack.push_back(std::move(result));
  if (entry.generators_after) entry.generators_after->Restore();
  return true;
}

}  // namespace baton::checkpoint::internal
