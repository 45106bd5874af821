// The tensors inside what one module of a `Sequential` hands to the next.
#ifndef BATON_MODULE_INTERNAL_ANY_VALUES_H_
#define BATON_MODULE_INTERNAL_ANY_VALUES_H_

#include <torch/nn/modules/container/any_value.h>

#include <tuple>
#include <vector>

#include "baton/module/internal/erased_module.h"

namespace baton::module::internal {

template <typename... Types, typename Visit>
bool VisitAs(torch::nn::AnyValue& value, Visit& visit) {
  return ((value.try_get<Types>() != nullptr && (visit(*value.try_get<Types>()), true)) || ...);
}

// Calls `visit` with the content of `value`, if that is a tensor, a vector of them, a tuple of up
// to four, or an LSTM's result. Returns whether it was.
template <typename Visit>
bool VisitTensors(torch::nn::AnyValue& value, Visit visit) {
  using T = at::Tensor;
  return VisitAs<T, Tensors, std::tuple<T, T>, std::tuple<T, T, T>, std::tuple<T, T, T, T>,
                 std::tuple<T, std::tuple<T, T>>>(value, visit);
}

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_ANY_VALUES_H_
