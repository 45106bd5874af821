#include "baton/kernels/internal/rotation_table.h"

#include <ATen/ops/tensor.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

TEST(RotationTable, IsReusedUntilAValueChanges) {
  std::vector<int64_t> positions = {0, 1, 7};
  const at::Tensor frequencies = at::tensor({1.0F, 0.25F});
  const float* sines = RotationTableOf(positions, frequencies).sin.data();
  // A new table is made before the old one is freed, so it would have another address.
  EXPECT_EQ(RotationTableOf(std::vector(positions), frequencies.clone()).sin.data(), sines);
  EXPECT_NEAR(RotationTableOf(positions, frequencies).sin.back(), std::sin(1.75), 1e-6);

  positions.back() = 8;
  EXPECT_NEAR(RotationTableOf(positions, frequencies).sin.back(), std::sin(2.0), 1e-6);
  frequencies[1] = 0.5;
  EXPECT_NEAR(RotationTableOf(positions, frequencies).cos.back(), std::cos(4.0), 1e-6);
}

}  // namespace
}  // namespace baton::kernels::internal
