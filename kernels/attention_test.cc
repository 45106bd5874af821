#include "baton/kernels/attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include <cmath>

#include "baton/kernels/internal/parity.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::ExpectParity;
using internal::Tensors;

at::Tensor Plain(const at::Tensor& qkv, int64_t heads) {
  const Tensors parts = qkv.chunk(3 * heads, 2);
  const at::Tensor future = at::ones({qkv.size(1), qkv.size(1)}, at::kBool).triu(1);
  Tensors outputs;
  for (int64_t head = 0; head < heads; ++head) {
    const at::Tensor scores =
        parts[head].bmm(parts[heads + head].mT()).div(std::sqrt(parts[0].size(2)));
    outputs.push_back(
        scores.masked_fill(future, -INFINITY).softmax(2).bmm(parts[2 * heads + head]));
  }
  return at::cat(outputs, 2);
}

void ExpectMatch(const at::Tensor& qkv, int64_t heads) {
  ExpectParity([&](const Tensors& in) { return CausalAttention(in[0], heads); },
               [&](const Tensors& in) { return Plain(in[0], heads); }, {qkv});
}

TEST(CausalAttention, MatchesTheDefinition) {
  ExpectMatch(at::randn({1, 1, 3}), 1);
  ExpectMatch(at::randn({2, 48, 3 * 2 * 16}), 2);
  ExpectMatch(at::randn({2, 101, 3 * 3 * 7}), 3);
  ExpectMatch(at::randn({1, 3 * 67, 401}).mT(), 1);
  ExpectMatch(at::randn({1, 1031, 3 * 2 * 5}), 2);
  ExpectMatch(at::randn({1, 2113, 3 * 9}), 1);
}

TEST(CausalAttention, DropsOut) {
  const at::Tensor qkv = at::randn({2, 9, 12});
  EXPECT_FALSE(CausalAttention(qkv, 2, 0.5).allclose(CausalAttention(qkv, 2), 1e-3, 1e-3));
}

TEST(CausalAttention, RefusesBadShapes) {
  EXPECT_THROW(CausalAttention(at::randn({9, 12}), 2), c10::Error);
  EXPECT_THROW(CausalAttention(at::randn({2, 9, 13}), 2), c10::Error);
  EXPECT_THROW(CausalAttention(at::randn({2, 9, 12}), 3), c10::Error);
  EXPECT_THROW(CausalAttention(at::randn({2, 9, 12}), 0), c10::Error);
}

}  // namespace
}  // namespace baton::kernels
