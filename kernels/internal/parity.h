// The test that every kernel passes: against a plain function, in double precision, in each of the
// ways that backward can be run, and under autocast. The kernel runs on the device under test, and
// the plain function on the CPU.
#ifndef BATON_KERNELS_INTERNAL_PARITY_H_
#define BATON_KERNELS_INTERNAL_PARITY_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace baton::kernels::internal {

using Tensors = std::vector<at::Tensor>;
using TensorFunction = std::function<at::Tensor(const Tensors&)>;

// A copy on the device under test, with the same strides. On the CPU it is the tensor itself.
at::Tensor OnDevice(const at::Tensor& tensor);

// Within `tolerance` times the largest expected magnitude.
void ExpectClose(const at::Tensor& actual, const at::Tensor& expected, double tolerance = 2e-5);

// Differentiates with respect to all of `inputs`, which are fp32. Those from `first_parameter` on
// must send their gradients through a sink if they have one. A function that is `fused_by_aten` on
// an accelerator need there use no sink, give the same bits twice, or have a second derivative.
void ExpectParity(const TensorFunction& kernel, const TensorFunction& plain, const Tensors& inputs,
                  size_t first_parameter = 1, bool fused_by_aten = false);

// With a NaN or an infinity in the last element of each input in turn, the same elements of the
// result and of the gradients are finite as with `plain`, in fp32 and under autocast.
void ExpectSameNonFinite(const TensorFunction& kernel, const TensorFunction& plain,
                         const Tensors& inputs);

// Calls `test` under each `Bf16Route` that this processor can take.
void ForEachBf16Route(const std::function<void()>& test);

// `function` under bf16 autocast, on the device of its first input.
TensorFunction Autocast(TensorFunction function);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_PARITY_H_
