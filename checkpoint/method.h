// Recomputing one method of a module, when a run-time switch is on.
//
//   at::Tensor forward(at::Tensor x, double scale = 1) {
//     BATON_RECOMPUTE_IF(recompute_, forward, x, scale);
//     return down(at::gelu(up(x))) * scale;
//   }
#ifndef BATON_CHECKPOINT_METHOD_H_
#define BATON_CHECKPOINT_METHOD_H_

#include <type_traits>
#include <utility>

#include "baton/checkpoint/recompute.h"

// If `condition` holds, runs the rest of the method under `Recompute`. It must be the first
// statement of `method`, and be given all of its parameters in order. The object must last until
// backward.
#define BATON_RECOMPUTE_IF(condition, method, ...)                                         \
  do {                                                                                     \
    if (!std::exchange(::baton::checkpoint::internal::reentering, false) && (condition)) { \
      return ::baton::checkpoint::RecomputeWith(                                           \
          {.name = #method}, [baton_self = this](auto&&... baton_arguments) {              \
            using BatonSelf = std::remove_cvref_t<decltype(*baton_self)>;                  \
            ::baton::checkpoint::internal::reentering = true;                              \
            return baton_self->BatonSelf::method(                                          \
                std::forward<decltype(baton_arguments)>(baton_arguments)...);              \
          } __VA_OPT__(, ) __VA_ARGS__);                                                   \
    }                                                                                      \
  } while (false)

namespace baton::checkpoint::internal {

// Set from the macro's call of the method until that call's first statement.
inline thread_local bool reentering = false;

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_METHOD_H_
