// The activations that can come before a projection, in ATen and as single passes over a matrix.
#ifndef BATON_KERNELS_INTERNAL_ACTIVATION_H_
#define BATON_KERNELS_INTERNAL_ACTIVATION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels::internal {

enum class Activation : uint8_t {
  kNone,
  kGelu,    // The tanh form.
  kSwiGlu,  // silu(first half) · second half, so the input is twice as wide as the result.
};

// Applies the activation with ATen operators, which autograd sees.
at::Tensor Activate(const at::Tensor& x, Activation activation);

// Applies the activation to a matrix that holds no graph.
at::Tensor ActivateMatrix(const at::Tensor& x, Activation activation);

// Returns the gradient of the matrix `x`, given the contiguous gradient `dy` of its activation,
// which may be overwritten. Unless `y` is null, it also gets the activation, which costs little
// more here.
at::Tensor ActivateMatrixBackward(const at::Tensor& x, Activation activation, const at::Tensor& dy,
                                  at::Tensor* y);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ACTIVATION_H_
