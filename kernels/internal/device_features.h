// Which of ATen's optional kernels an accelerator has. That depends on the GPU's generation and on
// how LibTorch was built, so each kernel is tried once on each device, which waits for the device.
// For CUDA this has only been compiled.
#ifndef BATON_KERNELS_INTERNAL_DEVICE_FEATURES_H_
#define BATON_KERNELS_INTERNAL_DEVICE_FEATURES_H_

#include <c10/core/Device.h>

namespace baton::kernels::internal {

// Whether the device adds a product of bf16 matrices to an fp32 one without rounding it. NVIDIA's
// GPUs do from Ampere on, which is also where bf16 becomes fast.
bool HasWideBf16Products(c10::Device device);

// Whether the device has flash attention over sequences of several lengths.
bool HasFlashAttention(c10::Device device);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_DEVICE_FEATURES_H_
