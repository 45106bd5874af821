// The device of a test that runs once on the CPU and once on the accelerator: see device_test.bzl.
//
//   const at::Tensor x = at::randn({3, 4}).to(testing::DeviceUnderTest());
#ifndef BATON_TOOLS_TESTING_DEVICE_UNDER_TEST_H_
#define BATON_TOOLS_TESTING_DEVICE_UNDER_TEST_H_

#include <c10/core/Device.h>

namespace baton::testing {
namespace internal {

inline c10::Device& MutableDeviceUnderTest() {
  static c10::Device device = c10::kCPU;
  return device;
}

}  // namespace internal

// `Accelerator()` in a program that links //tools/testing:device, and otherwise the CPU.
inline c10::Device DeviceUnderTest() { return internal::MutableDeviceUnderTest(); }

}  // namespace baton::testing

#endif  // BATON_TOOLS_TESTING_DEVICE_UNDER_TEST_H_
