// Spreads independent jobs over a few threads.
#ifndef BATON_SERIALIZATION_INTERNAL_PARALLEL_H_
#define BATON_SERIALIZATION_INTERNAL_PARALLEL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace baton::serialization::internal {

// Runs `job(0)` to `job(count - 1)` on up to `threads` threads, the caller's among them. The first
// error or exception stops the rest and is returned.
absl::Status ParallelFor(int64_t count, int threads, absl::FunctionRef<absl::Status(int64_t)> job);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_PARALLEL_H_
