// An accelerator for tests: CUDA where there is a GPU, and otherwise a simulated device.
//
//   const at::Tensor x = at::ones(3, testing::Accelerator());
//   const testing::DeviceReads reads;
//   Step(x);
//   EXPECT_EQ(reads.count(), 1) << reads;
//
// A program that links this library behaves as on a machine with a GPU: `dist::World` picks the
// accelerator by default, and where CUDA is asked for. BATON_TEST_DEVICE=cuda ends the program
// with an error if there is no GPU, and BATON_TEST_DEVICE=simulated leaves any GPU unused.
//
// The simulated device computes with the CPU's kernels. Like a GPU it has its own autograd thread,
// generator and autocast rules, and refuses an operation that mixes its tensors with the CPU's. It
// shows nothing about streams, NCCL, CUDA's kernels or speed, and has no sparse tensors. As with
// CUDA, a process that has run a backward pass cannot fork ranks that run one.
#ifndef BATON_TOOLS_TESTING_DEVICE_H_
#define BATON_TOOLS_TESTING_DEVICE_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <ostream>

namespace baton::testing {

// The first accelerator. A rank uses `World::device`. This does not initialise CUDA.
c10::Device Accelerator();

inline bool AcceleratorIsSimulated() { return !Accelerator().is_cuda(); }

// Counts the operations, on any thread of this process, for which the host waits for the
// accelerator. It works on CUDA too. Only one may live at a time.
class DeviceReads {
 public:
  DeviceReads();
  DeviceReads(const DeviceReads&) = delete;
  DeviceReads& operator=(const DeviceReads&) = delete;
  ~DeviceReads();

  // Of `item`, copies to the CPU, and operators such as `nonzero` whose shape depends on the data.
  int64_t count() const;
  // Copies from the CPU without `non_blocking`, which wait for the device although they read
  // nothing.
  int64_t blocking_uploads() const;

  // Lists the operators.
  friend std::ostream& operator<<(std::ostream& out, const DeviceReads& reads);

 private:
  uint64_t callback_;
};

// The simulated device throws c10::OutOfMemoryError where its tensors would take more than this,
// which is 64 GiB at first. BATON_TEST_DEVICE_MEMORY sets the limit for a whole program, in bytes,
// and BATON_TEST_DEVICE_COUNT the number of simulated devices.
void LimitSimulatedMemory(int64_t bytes);

}  // namespace baton::testing

#endif  // BATON_TOOLS_TESTING_DEVICE_H_
