// Restores the state of LibTorch's default random generators at the end of a scope.
//
//   const GeneratorGuard guard(device);
#ifndef BATON_LOOP_JOB_INTERNAL_GENERATOR_GUARD_H_
#define BATON_LOOP_JOB_INTERNAL_GENERATOR_GUARD_H_

#include <ATen/Context.h>

#include <mutex>
#include <utility>
#include <vector>

namespace baton::loop::internal {

class GeneratorGuard {
 public:
  // Saves the state of the CPU's generator, and that of `device`.
  explicit GeneratorGuard(c10::Device device) {
    Keep(c10::kCPU);
    if (!device.is_cpu()) Keep(device);
  }
  GeneratorGuard(const GeneratorGuard&) = delete;
  GeneratorGuard& operator=(const GeneratorGuard&) = delete;

  ~GeneratorGuard() {
    for (auto& [generator, state] : states_) {
      const std::lock_guard lock(generator.mutex());
      generator.set_state(state);
    }
  }

 private:
  void Keep(c10::Device device) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::lock_guard lock(generator.mutex());
    states_.emplace_back(generator, generator.get_state());
  }

  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_GENERATOR_GUARD_H_
