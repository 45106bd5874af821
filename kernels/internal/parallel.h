// Loops on LibTorch's intra-op threads. `at::parallel_for` is a template that runs serially unless
// its caller is compiled with OpenMP, so this goes through code that is compiled into LibTorch.
#ifndef BATON_KERNELS_INTERNAL_PARALLEL_H_
#define BATON_KERNELS_INTERNAL_PARALLEL_H_

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace baton::kernels::internal {

// Calls `work(begin, end)` on ranges that cover [0, count), at most one for each thread. `cost` is
// an item's work, roughly in elements passed over: little work stays on the calling thread.
void ParallelFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_PARALLEL_H_
