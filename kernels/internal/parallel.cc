#include "baton/kernels/internal/parallel.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>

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

}  // namespace

int64_t Threads() { return at::get_num_threads(); }

void ParallelFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work) {
  const int64_t parts = PartsOf(count, cost);
  if (parts == 1) return work(0, count);

  // One byte stands for each part, and its address tells which.
  at::Tensor bytes = at::empty({parts}, at::kByte);
  const auto* origin = static_cast<const char*>(bytes.const_data_ptr());
  at::TensorIterator::borrowing_nullary_op(bytes).for_each(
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
