#include "baton/checkpoint/saved_bytes.h"

#include <c10/core/Storage.h>

#include <unordered_map>

#include "baton/checkpoint/internal/interceptor.h"
#include "baton/checkpoint/internal/saver.h"

namespace baton::checkpoint {
namespace {

// The dense tensors that hold the data of `tensor`.
std::vector<at::Tensor> Parts(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (tensor.has_storage()) return {tensor};
  const internal::Unobserved unobserved;
  const at::Tensor data = tensor.tensor_data();
  switch (tensor.layout()) {
    case at::kSparse:
      return {data._indices(), data._values()};
    case at::kSparseCsr:
    case at::kSparseBsr:
      return {data.crow_indices(), data.col_indices(), data.values()};
    case at::kSparseCsc:
    case at::kSparseBsc:
      return {data.ccol_indices(), data.row_indices(), data.values()};
    default:
      return {};
  }
}

bool LooksLikeParameter(const at::Tensor& tensor) {
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  return base.requires_grad() && base.is_leaf();
}

}  // namespace

class SavedBytesCounter::Tally : public internal::Saver {
 public:
  explicit Tally(bool guess_parameters) : guess_parameters_(guess_parameters) {}

  std::unique_ptr<internal::Saved> Hold(const at::Tensor& tensor) override {
    return internal::HoldIn(outer(), tensor);
  }

  void Count(const at::Tensor& tensor) override {
    Note(tensor, guess_parameters_ && LooksLikeParameter(tensor));
    if (outer() != nullptr) outer()->Count(tensor);
  }

  void Note(const at::Tensor& tensor, bool excluded) {
    for (const at::Tensor& part : Parts(tensor)) {
      const c10::Storage& storage = part.storage();
      Entry& entry =
          entries_.try_emplace(storage.unsafeGetStorageImpl(), Entry{storage.getWeakStorageImpl()})
              .first->second;
      entry.bytes = static_cast<int64_t>(storage.nbytes());
      entry.excluded |= excluded;
    }
  }

  int64_t bytes() const {
    int64_t total = 0;
    for (const auto& [address, entry] : entries_) total += entry.excluded ? 0 : entry.bytes;
    return total;
  }

 private:
  struct Entry {
    // A weak reference: it keeps the address from being reused, but lets the data be freed.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    int64_t bytes = 0;
    bool excluded = false;
  };

  bool guess_parameters_;
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
};

SavedBytesCounter::SavedBytesCounter() : tally_(std::make_unique<Tally>(true)) {}

SavedBytesCounter::SavedBytesCounter(const std::vector<at::Tensor>& parameters)
    : tally_(std::make_unique<Tally>(false)) {
  for (const at::Tensor& parameter : parameters) Exclude(parameter);
}

SavedBytesCounter::~SavedBytesCounter() = default;

void SavedBytesCounter::Exclude(const at::Tensor& tensor) { tally_->Note(tensor, true); }

int64_t SavedBytesCounter::bytes() const { return tally_->bytes(); }

}  // namespace baton::checkpoint
