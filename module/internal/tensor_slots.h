// Showing a hook the tensors among arguments of any type, and putting back what it leaves.
#ifndef BATON_MODULE_INTERNAL_TENSOR_SLOTS_H_
#define BATON_MODULE_INTERNAL_TENSOR_SLOTS_H_

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "baton/module/values.h"

namespace baton::module::internal {

template <typename T>
inline constexpr bool kHoldsTensors = std::is_same_v<T, at::Tensor>;
template <typename T>
inline constexpr bool kHoldsTensors<std::vector<T>> = kHoldsTensors<T>;
template <typename T>
inline constexpr bool kHoldsTensors<std::optional<T>> = kHoldsTensors<T>;
template <typename A, typename B>
inline constexpr bool kHoldsTensors<std::pair<A, B>> = kHoldsTensors<A> || kHoldsTensors<B>;
template <typename... T>
inline constexpr bool kHoldsTensors<std::tuple<T...>> = (kHoldsTensors<T> || ...);

// A copy of an argument that holds tensors, or else a reference to it.
template <typename Arg>
using Replaceable = std::conditional_t<kHoldsTensors<std::decay_t<Arg>>, std::decay_t<Arg>, Arg&&>;

// Pointers to the tensors inside other values. Those values must outlive the slots.
class TensorSlots {
 public:
  template <typename T>
  void Add(T& value) {
    if constexpr (std::is_same_v<T, at::Tensor>) {
      slots_.push_back(&value);
    } else if constexpr (!kHoldsTensors<T>) {
      return;
    } else if constexpr (requires {
                           value.begin();
                           value.size();
                         }) {
      for (auto& item : value) Add(item);
    } else if constexpr (requires { value.has_value(); }) {
      if (value) Add(*value);
    } else {
      std::apply([this](auto&... items) { (this->Add(items), ...); }, value);
    }
  }

  std::vector<at::Tensor> Get() const {
    std::vector<at::Tensor> tensors;
    tensors.reserve(slots_.size());
    for (const at::Tensor* slot : slots_) tensors.push_back(*slot);
    return tensors;
  }

  void Set(const std::string& layer, const Values& values) const {
    TORCH_CHECK(values.positional.size() == slots_.size(), "a hook on '", layer, "' left ",
                values.positional.size(), " values where there were ", slots_.size());
    for (size_t i = 0; i < slots_.size(); ++i) *slots_[i] = values.positional[i];
  }

 private:
  std::vector<at::Tensor*> slots_;
};

// Hands a `Replaceable<Arg>` to one call. If `forward` takes it by reference and puts other tensors
// in it, as it may with a cache, the caller's own argument gets them.
template <typename Arg>
class Lent {
 public:
  using Type = std::remove_reference_t<Arg>;

  Lent(Type& original, Type& held) : original_(original), held_(held), before_(Contents()) {}
  Lent(const Lent&) = delete;
  Lent& operator=(const Lent&) = delete;
  ~Lent() {
    if constexpr (kWritable) {
      if (!std::ranges::equal(before_, Contents(), &at::Tensor::is_same)) original_ = held_;
    }
  }

  Arg&& get() const { return static_cast<Arg&&>(held_); }

 private:
  static constexpr bool kWritable = std::is_lvalue_reference_v<Arg> && kHoldsTensors<Type>;

  std::vector<at::Tensor> Contents() const {
    TensorSlots slots;
    if constexpr (kWritable) slots.Add(held_);
    return slots.Get();
  }

  Type& original_;
  Type& held_;
  std::vector<at::Tensor> before_;
};

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_TENSOR_SLOTS_H_
