// Activation recomputation: a function holds only its inputs, and runs again when backward needs
// what it would have saved.
//
//   at::Tensor y = checkpoint::Recompute(block, x);
//   auto [a, b] = checkpoint::Recompute(
//       [&](at::Tensor x, double scale) { return std::tuple(f(x) * scale, g(x)); }, x, 0.5);
#ifndef BATON_CHECKPOINT_RECOMPUTE_H_
#define BATON_CHECKPOINT_RECOMPUTE_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "baton/checkpoint/internal/arguments.h"
#include "baton/checkpoint/internal/region.h"
#include "baton/checkpoint/options.h"

namespace baton::checkpoint {

// Returns `fn(args...)`, but drops the tensors that it saves for backward, and recomputes them on
// demand. The graph is the same, so every kind of backward pass works on it. Under `Mode::kNone`,
// or with gradients off, `fn` just runs once. internal/region.h has the algorithm.
//
// `fn` and `args` are copied, as `std::thread` copies them, and so is what a string view or a span
// refers to. What they hold by pointer or reference must last until backward. `fn` runs again at
// most once (more if it takes a gradient itself), with the first pass's generator states, autocast
// and buffers, all of which it leaves as it found them. That run may be ended early by an exception
// that is not a `std::exception`, so a `catch (...)` in `fn` must rethrow.
//
// Backward throws `std::runtime_error` if the second run fails or saves other tensors than the
// first, or if a tensor that `fn` reads was changed in place, frozen or unfrozen in between. The
// call itself throws `c10::Error` if the process has an autograd engine other than LibTorch's own,
// such as Python's.
template <typename Fn, typename... Args>
auto RecomputeWith(const RecomputeOptions& options, Fn&& fn, Args&&... args) {
  using Arguments = std::tuple<decltype(internal::Own(std::declval<Args>()))...>;
  static_assert(std::is_copy_constructible_v<Arguments>,
                "each pass gets a copy of the arguments; pass this one with std::ref");
  const auto function = std::make_shared<std::decay_t<Fn>>(std::forward<Fn>(fn));
  Arguments arguments{internal::Own(std::forward<Args>(args))...};
  std::vector<at::Tensor> inputs;
  internal::Hollow<Arguments> hollow(arguments, inputs);

  std::optional<decltype(internal::CallAfresh(*function, arguments))> result;
  internal::RunRegion(
      options, inputs,
      [&] { result.emplace(internal::CallAfresh(*function, std::move(arguments))); },
      [function, hollow = std::move(hollow)](const std::vector<at::Tensor>& stand_ins) {
        internal::CallAfresh(*function, hollow.FilledWith(stand_ins));
      });
  return *std::move(result);
}

// Calls `RecomputeWith` with the default options, which recompute everything.
template <typename Fn, typename... Args>
auto Recompute(Fn&& fn, Args&&... args) {
  return RecomputeWith({}, std::forward<Fn>(fn), std::forward<Args>(args)...);
}

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_RECOMPUTE_H_
