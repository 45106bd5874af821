// What the trainer needs to know of the machine's GPUs.
//
//   const int processes = CountProcesses(flags, program);
//   if (processes == 1 && CountGpus(flags) > 0) gpu = DescribeGpu(FirstGpu());
#ifndef BATON_LM_INTERNAL_GPUS_H_
#define BATON_LM_INTERNAL_GPUS_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

#include "baton/lm/internal/start.h"
#include "baton/lm/trainer.h"
#include "baton/loop/job/flags.h"

namespace baton::lm::internal {

// Whether a launcher has started this process as a rank.
bool IsLaunched();

// Returns the number of GPUs that `--device` allows. In a process that has yet to start its ranks,
// this does not initialise CUDA.
int CountGpus(const loop::JobFlags& flags);

// Returns the number of ranks to start. That is what the flags ask for, but with `choose_fastest`
// and neither `--data_parallel` nor `--ranks`, it is multiplied to make as many replicas as the
// GPUs hold.
int CountProcesses(const loop::JobFlags& flags, const TrainerProgram& program);

c10::Device FirstGpu();

struct Gpu {
  int64_t bytes;  // Its total memory, so that other programs' use does not change a default.
  bool fast_bf16;
};

// This initialises CUDA, so only a process that trains may ask. For CUDA it has only been compiled.
Gpu DescribeGpu(c10::Device device);

// Returns a sentence that suggests flags to lower this run's use of each GPU's memory.
std::string MemoryAdvice(const Start& start, const loop::JobOptions& job, int64_t context,
                         int ranks);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_GPUS_H_
