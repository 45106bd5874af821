#include "baton/module/internal/host_copy.h"

#include <ATen/ops/empty.h>

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace baton::module::internal {
namespace {

struct Entry {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  c10::VariableVersion counter;
  uint32_t version;
  at::Tensor host;  // Laid out like all of `storage`.
};

// Whether a copy of `tensor` can be cached: it is int64, fills its storage in order, and has a
// version counter.
bool CanKeep(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kLong && tensor.has_storage() && !tensor.is_inference() &&
         tensor.is_contiguous() && tensor.nbytes() == tensor.storage().nbytes();
}

// The cache of host copies. A list will do, as it holds only the integer tensors of the
// microbatches in flight.
class Copies {
 public:
  static Copies& Get() {
    static auto* copies = new Copies;
    return *copies;
  }

  void Add(const at::Tensor& tensor, at::Tensor host) {
    const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return !IsCurrent(entry); });
    entries_.push_back({tensor.storage().getWeakStorageImpl(), counter, counter.current_version(),
                        std::move(host)});
  }

  // Returns the host copy of the whole storage of `tensor`, or an undefined tensor if none is
  // current.
  at::Tensor Find(const at::Tensor& tensor) {
    if (tensor.scalar_type() != at::kLong || !tensor.has_storage() || tensor.is_inference()) {
      return {};
    }
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      // An alias may have a counter of its own, so its version is compared too.
      if (entry.storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl() &&
          IsCurrent(entry) && tensor._version() == entry.version &&
          tensor.storage().nbytes() == entry.host.nbytes()) {
        return entry.host;
      }
    }
    return {};
  }

 private:
  static bool IsCurrent(const Entry& entry) {
    return !entry.storage.expired() && entry.counter.current_version() == entry.version;
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace

at::Tensor Upload(const at::Tensor& tensor, c10::Device device) {
  if (device.is_cpu() || !tensor.is_cpu()) return tensor.to(device);
  if (tensor.scalar_type() != at::kLong || !tensor.has_storage() || tensor.numel() == 0) {
    return tensor.to(device, /*non_blocking=*/true);
  }
  // The driver may wait for the device before it copies from memory that is not pinned.
  const bool pins = device.is_cuda() || device.is_privateuseone();
  at::Tensor host = at::empty(tensor.sizes(), tensor.options().pinned_memory(pins)).copy_(tensor);
  at::Tensor uploaded = host.to(device, /*non_blocking=*/true);
  if (CanKeep(uploaded)) Copies::Get().Add(uploaded, std::move(host));
  return uploaded;
}

at::Tensor HostCopy(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  if (const at::Tensor whole = Copies::Get().Find(tensor); whole.defined()) {
    return whole.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  }
  at::Tensor host = tensor.cpu();
  if (CanKeep(tensor)) Copies::Get().Add(tensor, host);
  return host;
}

}  // namespace baton::module::internal
