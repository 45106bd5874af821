// Copying tensors to host memory on another thread, while their device goes on computing.
//
//   HostCopier copier(device);             // On the thread that wrote `weights`.
//   at::Tensor copy = copier.Copy(weights);  // On any thread.
//   copier.Wait();
#ifndef BATON_LOOP_JOB_INTERNAL_HOST_COPIER_H_
#define BATON_LOOP_JOB_INTERNAL_HOST_COPIER_H_

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <optional>

namespace baton::loop::internal {

class HostCopier {
 public:
  // The copies see all the work that this thread has given `device` so far.
  explicit HostCopier(c10::Device device);

  // Returns a copy of `tensor` in host memory. A tensor on the device is copied into pinned memory,
  // on a stream of its own. Only after `Wait` is the result ready, and may `tensor` change again.
  at::Tensor Copy(const at::Tensor& tensor) const;
  void Wait() const;

  // LibTorch keeps pinned memory for the next copies. This frees whatever no tensor holds.
  void FreeUnusedMemory() const;

 private:
  std::optional<c10::Stream> stream_;  // None for the CPU.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_HOST_COPIER_H_
