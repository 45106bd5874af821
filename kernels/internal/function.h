// What the kernels' autograd functions share: when to step aside for ATen, and how a parameter's
// gradient is delivered.
#ifndef BATON_KERNELS_INTERNAL_FUNCTION_H_
#define BATON_KERNELS_INTERNAL_FUNCTION_H_

#include <ATen/core/Tensor.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstddef>
#include <optional>

#include "baton/module/gradient_sink.h"

namespace baton::kernels::internal {

using ::torch::autograd::AutogradContext;
using ::torch::autograd::variable_list;

// Whether the kernels run on this device, and do not leave it to ATen. PrivateUse1 is the tests'.
inline bool IsServed(c10::Device device) {
  return device.is_cpu() || device.is_cuda() || device.is_privateuseone();
}

// Whether the first tensor is defined, and all that are defined are ordinary floating-point tensors
// with elements, on one device that `IsServed`.
bool ArePlain(c10::ArrayRef<at::Tensor> tensors);

// Returns the type in which ATen multiplies these tensors: autocast's, or else the one that they
// share. Returns nullopt if they have no such type, or fail `ArePlain`.
std::optional<at::ScalarType> ProductType(c10::ArrayRef<at::Tensor> tensors);

// An autograd function takes an absent tensor as an empty optional, not as an undefined tensor.
inline std::optional<at::Tensor> IfDefined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

// For backward: the gradient of the result, with memory behind it. Some of ATen's derivatives,
// such as that of `sgn`, give zeros that have none.
at::Tensor ResultGradient(const variable_list& incoming);

// Delivers a parameter's gradient in backward, and returns what backward should return for it. If
// the parameter has a sink, `work` goes there and the result is undefined. Otherwise `work` fills a
// new tensor, if this pass needs the gradient. `input` is the parameter's index among the
// function's defined tensor arguments. The parameter may be undefined.
at::Tensor ParameterGradient(AutogradContext* context, size_t input, const at::Tensor& parameter,
                             module::GradientWork work);

// Returns work that adds `scale` times `value`, a gradient that is already computed.
module::GradientWork AddScaled(at::Tensor value, double scale = 1);
// This overload takes a scalar tensor as the scale, and never reads it back from an accelerator.
module::GradientWork AddScaled(at::Tensor value, at::Tensor scale);

// Returns differentiable gradients, for backward under `create_graph`. It differentiates
// `reference`, which computes the function's result from `inputs` in ATen. `inputs` are the
// function's first arguments, of which there are `arguments` in all.
variable_list DifferentiableGradients(
    variable_list inputs, size_t arguments, const at::Tensor& gradient,
    c10::function_ref<at::Tensor(const variable_list&)> reference);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_FUNCTION_H_
