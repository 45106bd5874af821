// Calling the `forward` of any module with a run-time number of tensors.
#ifndef BATON_MODULE_INTERNAL_ERASED_MODULE_H_
#define BATON_MODULE_INTERNAL_ERASED_MODULE_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace torch::nn {
class AnyModule;
class Module;
class SequentialImpl;
}  // namespace torch::nn

namespace baton::module::internal {

using Tensors = std::vector<at::Tensor>;

inline constexpr size_t kMostArguments = 8;

// A module of any type, with its `forward` as functions from tensors to tensors.
struct ErasedModule {
  std::shared_ptr<torch::nn::Module> module;
  // Entry n is set if `forward` can be called with n tensors.
  std::array<std::function<Tensors(const Tensors&)>, kMostArguments + 1> forward;
  // If set, this replaces `forward`. It takes just the named values that the layer reads, however
  // many there are.
  std::function<Tensors(const Tensors&)> forward_reads = {};
};

// Returns the tensors in `result`, which is a tensor, a vector of them, or nested tuples of those.
template <typename Result>
Tensors Flatten(Result result) {
  if constexpr (std::is_convertible_v<Result, at::Tensor>) {
    return {std::move(result)};
  } else if constexpr (std::is_convertible_v<Result, Tensors>) {
    return result;
  } else {
    Tensors all;
    const auto append = [&all](const Tensors& part) {
      all.insert(all.end(), part.begin(), part.end());
    };
    std::apply([&](auto&... parts) { (append(Flatten(parts)), ...); }, result);
    return all;
  }
}

template <typename Impl, size_t... kIndex>
void BindForward(ErasedModule& erased, Impl* impl, std::index_sequence<kIndex...> /*unused*/) {
  if constexpr (requires(const Tensors& arguments) { impl->forward(arguments[kIndex]...); }) {
    erased.forward[sizeof...(kIndex)] = [impl]([[maybe_unused]] const Tensors& arguments) {
      return Flatten(impl->forward(arguments[kIndex]...));
    };
  }
}

// `AnyModule` and `Sequential` take any arguments at compile time, so these two functions find out
// at run time what they accept.
ErasedModule EraseAny(const torch::nn::AnyModule& module);
ErasedModule EraseSequential(const std::shared_ptr<torch::nn::SequentialImpl>& sequential);

inline ErasedModule Erase(ErasedModule erased) { return erased; }

// Erases the type of `made`, which is a module holder such as `torch::nn::Linear`, or a shared
// pointer to a module.
template <typename Made>
ErasedModule Erase(const Made& made) {
  if constexpr (requires { made.ptr(); }) {
    return Erase(made.ptr());
  } else if constexpr (std::is_same_v<Made, std::shared_ptr<torch::nn::SequentialImpl>>) {
    return EraseSequential(made);
  } else {
    ErasedModule erased{.module = made, .forward = {}};
    [&]<size_t... kCount>(std::index_sequence<kCount...> /*unused*/) {
      (BindForward(erased, made.get(), std::make_index_sequence<kCount>()), ...);
    }(std::make_index_sequence<kMostArguments + 1>());
    return erased;
  }
}

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_ERASED_MODULE_H_
