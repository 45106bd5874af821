// Loops on LibTorch's intra-op threads. `at::parallel_for` is a template that runs serially unless
// its caller is compiled with OpenMP, so this goes through code that is compiled into LibTorch.
#ifndef BATON_KERNELS_INTERNAL_PARALLEL_H_
#define BATON_KERNELS_INTERNAL_PARALLEL_H_

#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "baton/kernels/internal/work_stealing.h"

namespace baton::kernels::internal {

// Calls `work(begin, end)` on ranges that cover [0, count), at most one for each thread. `cost` is
// an item's work, roughly in elements passed over: little work stays on the calling thread.
void ParallelFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work);

// `ParallelFor` with work stealing. It calls `work` on many ranges of shrinking size, and which
// thread gets which depends on timing.
void BalancedFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work);

// Gives a thread its next items, or an empty range once it should stop.
using NextRange = c10::function_ref<WorkShares::Range()>;

// `BalancedFor` for threads that keep state between ranges: calls `worker` once for each thread.
// `WorkShares` explains `count` and `setup`.
void StealWork(int64_t count, int64_t cost, int64_t setup,
               c10::function_ref<void(NextRange)> worker);

// The most threads that these loops use.
int64_t Threads();

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_PARALLEL_H_
