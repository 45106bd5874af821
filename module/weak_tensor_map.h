// Data attached to tensors, which keeps none of them alive.
//
//   module::WeakTensorMap<int> uses;
//   ++uses[weight];
//   if (const int* count = uses.Find(weight)) Print(*count);
#ifndef BATON_MODULE_WEAK_TENSOR_MAP_H_
#define BATON_MODULE_WEAK_TENSOR_MAP_H_

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <unordered_map>

namespace baton::module {

// A key is a tensor's identity, as in `is_same`: a view or a `detach()` is another key.
//
// LibTorch does not announce a tensor's death. Its memory is freed at once, but its value here
// lives until `Prune`, which insertions also do now and then. A value that holds its own key keeps
// it alive. Not thread-safe.
template <typename Value>
class WeakTensorMap {
 public:
  // Returns the value for `tensor`, inserting `Value()` if there is none. Throws `c10::Error` if
  // `tensor` is undefined.
  Value& operator[](const at::Tensor& tensor) {
    TORCH_CHECK(tensor.defined(), "an undefined tensor cannot be a key");
    if (Value* found = Find(tensor)) return *found;
    if (entries_.size() >= prune_at_) Prune();
    return entries_.try_emplace(tensor.unsafeGetTensorImpl(), tensor).first->second.value;
  }

  // Returns the value for `tensor`, or null if there is none.
  Value* Find(const at::Tensor& tensor) {
    const auto found = entries_.find(tensor.unsafeGetTensorImpl());
    return found == entries_.end() ? nullptr : &found->second.value;
  }
  const Value* Find(const at::Tensor& tensor) const {
    const auto found = entries_.find(tensor.unsafeGetTensorImpl());
    return found == entries_.end() ? nullptr : &found->second.value;
  }

  // Removes the value for `tensor`, and returns whether there was one.
  bool Erase(const at::Tensor& tensor) { return entries_.erase(tensor.unsafeGetTensorImpl()) > 0; }

  // Destroys the values of dead tensors, and returns how many entries are left.
  size_t Prune() {
    std::erase_if(entries_, [](const auto& item) { return item.second.key.expired(); });
    prune_at_ = std::max(kFewest, 2 * entries_.size());
    return entries_.size();
  }

 private:
  static constexpr size_t kFewest = 16;

  struct Entry {
    explicit Entry(const at::Tensor& tensor) : key(tensor.getIntrusivePtr()), value() {}

    // Also keeps a new tensor from getting the address of a dead one.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> key;
    Value value;
  };

  std::unordered_map<const c10::TensorImpl*, Entry> entries_;
  size_t prune_at_ = kFewest;
};

}  // namespace baton::module

#endif  // BATON_MODULE_WEAK_TENSOR_MAP_H_
