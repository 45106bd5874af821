// Recomputing a module that already exists, without changing its parameters' names.
//
//   auto block = register_module("block", checkpoint::Recomputed(Block(64)));
//   at::Tensor y = block->forward(x);
#ifndef BATON_CHECKPOINT_WRAPPER_H_
#define BATON_CHECKPOINT_WRAPPER_H_

#include <memory>
#include <utility>

#include "baton/checkpoint/recompute.h"
#include "baton/module/wrapper.h"

namespace baton::checkpoint {

// What `Recomputed` puts around a module's `forward`.
struct Recomputing {
  template <typename Impl, typename... Args>
  auto Call(const std::shared_ptr<Impl>& inner, Args&&... args) const {
    RecomputeOptions named = recompute;
    if (named.name.empty()) named.name = inner->name();
    return RecomputeWith(
        named,
        [inner](auto&&... arguments) {
          return inner->forward(std::forward<decltype(arguments)>(arguments)...);
        },
        std::forward<Args>(args)...);
  }

  // The options, which may be changed between calls. `Mode::kNone` switches recomputation off.
  RecomputeOptions recompute;
};

// Returns a shared pointer to a `module::Wrapper`, whose `forward` takes the same arguments as the
// module's, and runs it under `RecomputeWith`. `module` is a holder such as `torch::nn::Linear`, or
// a shared pointer. Throws `c10::Error` if it is null.
template <typename Held>
auto Recomputed(const Held& module, RecomputeOptions options = {}) {
  return module::Wrap(module, Recomputing{std::move(options)});
}

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_WRAPPER_H_
