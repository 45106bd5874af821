#include "baton/kernels/internal/rotation_table.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "baton/kernels/internal/parallel.h"

namespace baton::kernels::internal {
namespace {

// A sine and a cosine, in the units of `ParallelFor`.
constexpr int64_t kAngleCost = 32;

struct Entry {
  std::vector<int64_t> positions;
  std::vector<float> frequencies;
  RotationTable table;
};

Entry Compute(std::span<const int64_t> positions, std::span<const float> frequencies) {
  const int64_t width = std::ssize(frequencies);
  const int64_t size = std::ssize(positions) * width;
  RotationTable table = {std::vector<float>(size), std::vector<float>(size)};
  ParallelFor(std::ssize(positions), width * kAngleCost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i < width; ++i) {
        const float angle = static_cast<float>(positions[row]) * frequencies[i];
        table.cos[row * width + i] = std::cos(angle);
        table.sin[row * width + i] = std::sin(angle);
      }
    }
  });
  return {{positions.begin(), positions.end()},
          {frequencies.begin(), frequencies.end()},
          std::move(table)};
}

}  // namespace

const RotationTable& RotationTableOf(std::span<const int64_t> positions,
                                     const at::Tensor& frequencies) {
  thread_local Entry last;
  const at::Tensor dense = frequencies.to(at::kCPU, at::kFloat).contiguous();
  const std::span<const float> values(dense.const_data_ptr<float>(), dense.numel());
  if (!std::ranges::equal(positions, last.positions) ||
      !std::ranges::equal(values, last.frequencies)) {
    last = Compute(positions, values);
  }
  return last.table;
}

}  // namespace baton::kernels::internal
