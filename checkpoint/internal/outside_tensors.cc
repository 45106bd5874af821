#include "baton/checkpoint/internal/outside_tensors.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace baton::checkpoint::internal {
namespace {

// Returns a byte tensor over `storage`. Writing through it changes no other tensor's version.
at::Tensor Bytes(const c10::Storage& storage, int64_t count) {
  return at::empty({0}, at::TensorOptions(at::kByte).device(storage.device()))
      .set_(storage, /*storage_offset=*/0, {count}, {1});
}

}  // namespace

OutsideTensors::Use* OutsideTensors::Note(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = StorageOf(tensor);
  if (storage == nullptr || made_.contains(storage)) return nullptr;
  const auto [found, added] =
      uses_.try_emplace(storage, Use{.storage = tensor.storage().getWeakStorageImpl(),
                                     .first = decltype(Use::first)(tensor.getIntrusivePtr()),
                                     .requires_grad = tensor.requires_grad()});
  if (added && !tensor.is_nested()) found->second.shape = c10::DimVector(tensor.sizes());
  found->second.versions.emplace_back(tensor);
  return &found->second;
}

void OutsideTensors::ReadInput(const at::Tensor& tensor) {
  if (Use* use = Note(tensor)) use->requires_grad.reset();
}

void OutsideTensors::Read(const at::Tensor& tensor) { Note(tensor); }

void OutsideTensors::BeforeOp(const OpCall& call) {
  for (size_t i = 0; i < call.arguments().size(); ++i) {
    ForEachTensorIn(call.arguments()[i], [&](const at::Tensor& tensor) {
      Use* use = Note(tensor);
      if (use == nullptr || use->before.defined() || !call.Writes(i)) return;
      use->before =
          Bytes(tensor.storage(), static_cast<int64_t>(tensor.storage().nbytes())).clone();
    });
  }
}

void OutsideTensors::AfterOp(const OpCall& call) {
  ForEachTensorIn(call.results(), [this](const at::Tensor& tensor) {
    if (!uses_.contains(StorageOf(tensor))) made_.insert(StorageOf(tensor));
  });
}

std::vector<at::Tensor> OutsideTensors::Finish() {
  made_ = {};
  // Some were made inside after all, but by no op, as the tensors that wrap numbers are.
  std::erase_if(uses_, [](const auto& item) { return item.second.storage.expired(); });
  std::vector<at::Tensor> copies;
  for (const auto& [address, use] : uses_) {
    if (use.before.defined()) copies.push_back(use.before);
  }
  return copies;
}

bool OutsideTensors::IsWritten(const at::Tensor& tensor) const {
  const auto found = uses_.find(StorageOf(tensor));
  return found != uses_.end() && found->second.before.defined();
}

std::optional<c10::IntArrayRef> OutsideTensors::FindChanged() const {
  for (const auto& [address, use] : uses_) {
    if (!use.before.defined() && std::ranges::any_of(use.versions, &VersionWatch::changed)) {
      return use.shape;
    }
  }
  return std::nullopt;
}

std::optional<c10::IntArrayRef> OutsideTensors::FindToggled() const {
  for (const auto& [address, use] : uses_) {
    const auto tensor = use.first.lock();
    if (tensor && use.requires_grad && *use.requires_grad != tensor->requires_grad())
      return use.shape;
  }
  return std::nullopt;
}

void OutsideTensors::AsTheyWere(absl::FunctionRef<void()> fn) {
  struct Swapped {
    Use* use;
    at::Tensor live;
    at::Tensor present;
  };
  const Unobserved unobserved;
  std::vector<Swapped> swapped;
  const absl::Cleanup undo = [&swapped] {
    for (auto& [use, live, present] : swapped) {
      live.copy_(present);
      for (VersionWatch& version : use->versions) version.Rewind();
    }
  };
  for (auto& [address, use] : uses_) {
    if (!use.before.defined()) continue;
    const c10::Storage storage(use.storage.lock());
    if (!storage) continue;
    for (VersionWatch& version : use.versions) version.Accept();
    const at::Tensor live = Bytes(storage, static_cast<int64_t>(storage.nbytes()));
    swapped.push_back({&use, live, live.clone()});
    const int64_t common = std::min(live.numel(), use.before.numel());
    live.narrow(0, 0, common).copy_(use.before.narrow(0, 0, common));
  }
  fn();
}

}  // namespace baton::checkpoint::internal
