// The host's copy of an integer tensor that is on a device. A kernel needs the values of targets
// and positions to size its work, and reading them back would make the host wait for the device.
//
//   at::Tensor target = Upload(batch_target, device);
//   ...
//   const int64_t scored = HostCopy(target).ge(0).sum().item<int64_t>();  // Reads nothing.
#ifndef BATON_MODULE_INTERNAL_HOST_COPY_H_
#define BATON_MODULE_INTERNAL_HOST_COPY_H_

#include <ATen/core/Tensor.h>

namespace baton::module::internal {

// Returns `tensor.to(device)`, without waiting for the device if `tensor` is on the CPU. For an
// int64 tensor, also keeps a copy for `HostCopy`, for as long as the result's memory lives.
at::Tensor Upload(const at::Tensor& tensor, c10::Device device);

// Returns the values of `tensor` on the CPU, which the caller must not change. Reads the device
// only if `tensor` is not a view of an uploaded tensor, or was changed in place, and then caches
// what it read. An inference tensor is read every time, since it has no version counter to reveal a
// change. A write through a raw pointer goes unseen.
at::Tensor HostCopy(const at::Tensor& tensor);

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_HOST_COPY_H_
