#include "baton/kernels/internal/parallel.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace baton::kernels::internal {

void ParallelFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> work) {
  constexpr int64_t kLeastForAThread = 1 << 14;
  const int64_t parts =
      std::min({count, count * cost / kLeastForAThread, int64_t{at::get_num_threads()}});
  if (parts <= 1) return work(0, count);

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

}  // namespace baton::kernels::internal
