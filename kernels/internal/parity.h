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

// Returns a copy on the device under test, with the same strides, or the tensor itself if it is
// there already.
at::Tensor OnDevice(const at::Tensor& tensor);

// Expects `actual` to be within `tolerance` times the largest expected magnitude.
void ExpectClose(const at::Tensor& actual, const at::Tensor& expected, double tolerance = 2e-5);

// Expects `kernel` to match `plain` in its result and in the gradients of all `inputs`, which are
// fp32. The inputs from `first_parameter` on must send their gradients through a sink if they have
// one. On an accelerator, a kernel that is `fused_by_aten` need not use sinks, give the same
// gradient bits twice, or have a second derivative.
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
