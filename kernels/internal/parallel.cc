#include "baton/kernels/internal/parallel.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>

#include <algorithm>
#include <map>

namespace baton::kernels::internal {
namespace {

constexpr int64_t kLeastForAThread = 1 << 14;

int64_t PartsOf(int64_t count, int64_t cost) {
  return std::max<int64_t>(1, std::min({count, count * cost / kLeastForAThread, Threads()}));
}

// The fewest items that a thread takes at a time: a few microseconds of work, beside which an
// atomic operation costs little, but few enough that each part has several steps.
int64_t StepOf(int64_t count, int64_t cost, int64_t parts) {
  return std::max<int64_t>(1, std::min(2 * kLeastForAThread / cost, count / (4 * parts)));
}

// Returns this thread's iterator over one byte for each part. A byte's address tells its part.
at::TensorIterator& IteratorOver(int64_t parts) {
  thread_local std::map<int64_t, at::TensorIterator> iterators;
  const auto found = iterators.find(parts);
  if (found != iterators.end()) return found->second;
  // This bypasses the dispatcher, where a recomputation must see the same operators in each pass.
  at::TensorBase bytes = at::detail::empty_cpu({parts}, at::kByte);
  return iterators.emplace(parts, at::TensorIterator::nullary_op(bytes)).first->second;
}

}  // namespace

int64_t Threads() { return at::get_num_threads(); }

void ParallelFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work) {
  const int64_t parts = PartsOf(count, cost);
  if (parts == 1) return work(0, count);

  at::TensorIterator& bytes = IteratorOver(parts);
  const auto* origin = static_cast<const char*>(bytes.data_ptr(0));
  bytes.for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t size) {
        const int64_t first = data[0] - origin;
        work(count * first / parts, count * (first + size) / parts);
      },
      /*grain_size=*/1);
}

void BalancedFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work) {
  const int64_t parts = PartsOf(count, cost);
  if (parts == 1) return work(0, count);
  // Counting steps and not items keeps the count within 32 bits.
  const int64_t step = StepOf(count, cost, parts);
  StealWork((count + step - 1) / step, step * cost, /*setup=*/0, [&](NextRange next) {
    for (WorkShares::Range steps = next(); steps.size() > 0; steps = next()) {
      work(steps.begin * step, std::min(count, steps.end * step));
    }
  });
}

void StealWork(int64_t count, int64_t cost, int64_t setup,
               c10::function_ref<void(NextRange)> worker) {
  const int64_t parts = PartsOf(count, cost);
  WorkShares shares(count, parts, parts == 1 ? count : StepOf(count, cost, parts), setup);
  ParallelFor(parts, kLeastForAThread, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) worker([&] { return shares.Take(part); });
  });
}

}  // namespace baton::kernels::internal
