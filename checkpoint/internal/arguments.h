// Keeping a call's arguments for later, and finding the tensors in them.
#ifndef BATON_CHECKPOINT_INTERNAL_ARGUMENTS_H_
#define BATON_CHECKPOINT_INTERNAL_ARGUMENTS_H_

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "baton/module/values.h"

namespace baton::checkpoint::internal {

template <typename T>
concept Span = std::is_same_v<T, c10::ArrayRef<typename T::value_type>> ||
               std::is_same_v<T, std::span<typename T::element_type, T::extent>> ||
               std::is_same_v<T, absl::Span<typename T::element_type>>;

// Returns a copy of `argument`. For a string view or a span, it copies what that refers to.
template <typename T>
auto Own(T&& argument) {
  using Plain = std::decay_t<T>;
  if constexpr (std::is_same_v<Plain, std::string_view>) {
    return std::string(argument);
  } else if constexpr (Span<Plain>) {
    return std::vector<typename Plain::value_type>(argument.begin(), argument.end());
  } else {
    return Plain(std::forward<T>(argument));
  }
}

// Visits the tensors in `value` in a fixed order, through optionals, tuples and containers.
template <typename T, typename Visit>
void ForEachTensor(T& value, const Visit& visit) {
  if constexpr (std::is_same_v<T, at::Tensor>) {
    visit(value);
  } else if constexpr (std::is_same_v<T, module::Values>) {
    ForEachTensor(value.positional, visit);
    ForEachTensor(value.named, visit);
  } else if constexpr (std::is_const_v<T>) {
    return;
  } else if constexpr (requires {
                         requires std::is_same_v<T, std::optional<typename T::value_type>>;
                       }) {
    if (value) ForEachTensor(*value, visit);
  } else if constexpr (std::ranges::view<T>) {
    return;  // Its elements are the caller's.
  } else if constexpr (requires {
                         typename T::allocator_type;
                         requires std::ranges::range<T>;
                       }) {
    if constexpr (std::is_class_v<std::ranges::range_value_t<T>>) {
      for (auto& element : value) ForEachTensor(element, visit);
    }
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](auto&... elements) { (ForEachTensor(elements, visit), ...); }, value);
  }
}

// A tuple of arguments whose tensors have been taken out, so that others can be put in their
// places.
template <typename Tuple>
class Hollow {
 public:
  // Moves the tensors out of `arguments` and appends them to `tensors`, each distinct tensor once.
  Hollow(Tuple arguments, std::vector<at::Tensor>& tensors) : arguments_(std::move(arguments)) {
    ForEachTensor(arguments_, [&](at::Tensor& tensor) {
      if (!tensor.defined()) return places_.push_back(-1);
      const auto known =
          std::ranges::find_if(tensors, [&](const at::Tensor& t) { return t.is_same(tensor); });
      places_.push_back(known - tensors.begin());
      if (known == tensors.end()) tensors.push_back(tensor);
      tensor.reset();
    });
  }

  Tuple FilledWith(const std::vector<at::Tensor>& tensors) const {
    Tuple filled = arguments_;
    auto place = places_.begin();
    ForEachTensor(filled, [&](at::Tensor& tensor) {
      if (const auto index = *place++; index >= 0) tensor = tensors[index];
    });
    return filled;
  }

 private:
  Tuple arguments_;
  std::vector<std::ptrdiff_t> places_;
};

// Calls a copy of `fn`, if it can be copied, so that every call starts from the same state.
template <typename Fn, typename... Args>
auto CallAfresh(Fn& fn, std::tuple<Args...> arguments) {
  std::conditional_t<std::is_copy_constructible_v<Fn>, Fn, Fn&> fresh = fn;
  static_assert(std::is_invocable_v<Fn&, Args&&...>,
                "the function gets copies of its arguments, so a write through a reference "
                "parameter would be lost; take the argument by value, and return the result");
  return std::apply(fresh, std::move(arguments));
}

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_ARGUMENTS_H_
