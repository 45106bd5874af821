// The parts of the simulated device of tools/testing/device.h. It is LibTorch's PrivateUse1, and
// its memory is the host's.
#ifndef BATON_TOOLS_TESTING_SIMULATED_SIMULATED_H_
#define BATON_TOOLS_TESTING_SIMULATED_SIMULATED_H_

#include <ATen/core/Generator.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/core/Allocator.h>
#include <c10/core/DeviceType.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

namespace baton::testing::simulated {

inline constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

// The allocator, streams, events and generator.
void RegisterRuntime();
void RegisterOperators();
void RegisterGpuOperators();
void RegisterAutocast();

// Runs `kernel`, which replaces the arguments on `stack` with the results, as if all of the
// device's tensors among both were the CPU's. Throws if the arguments mix the two.
void RunOnHost(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack,
               absl::FunctionRef<void()> kernel);

// Makes host memory the device's. Throws if that passes the device's limit.
c10::DataPtr Adopt(c10::DataPtr host, size_t bytes);

// The CPU generator inside one of the device's, or inside its default one.
at::Generator HostGenerator(const std::optional<at::Generator>& generator);

}  // namespace baton::testing::simulated

#endif  // BATON_TOOLS_TESTING_SIMULATED_SIMULATED_H_
