#include "baton/kernels/embedding.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include "baton/kernels/internal/parity.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::ExpectParity;
using internal::OnDevice;
using internal::Tensors;

TEST(Embedding, MatchesATen) {
  for (const at::Tensor& indices : {at::randint(11, {7, 5}, at::kLong).t(),
                                    at::randint(11, {40}, at::kInt), at::full({}, 3, at::kLong)}) {
    ExpectParity([&](const Tensors& in) { return Embedding(in[0], OnDevice(indices)); },
                 [&](const Tensors& in) { return at::embedding(in[0], indices); },
                 {at::randn({13, 19})}, /*first_parameter=*/0);
  }
}

TEST(Embedding, ThePaddingRowGetsNoGradient) {
  const at::Tensor indices = at::randint(4, {40}, at::kLong);
  ExpectParity(
      [&](const Tensors& in) { return internal::PaddedEmbedding(in[0], OnDevice(indices), 2); },
      [&](const Tensors& in) { return at::embedding(in[0], indices, 2); }, {at::randn({4, 19})},
      /*first_parameter=*/0);
}

TEST(Embedding, OnlyThePaddedFormWidensABf16TableUnderAutocast) {
  const at::Tensor table = at::randn({4, 19}, at::kBFloat16);
  const at::Tensor indices = at::randint(4, {9}, at::kLong);
  const at::Tensor plain =
      internal::Autocast([&](const Tensors& in) { return Embedding(in[0], indices); })({table});
  EXPECT_EQ(plain.scalar_type(), at::kBFloat16);
  const at::Tensor rows = internal::Autocast(
      [&](const Tensors& in) { return internal::PaddedEmbedding(in[0], indices, -1); })({table});
  EXPECT_EQ(rows.scalar_type(), at::kFloat);
  EXPECT_TRUE(rows.equal(at::embedding(table, indices).to(at::kFloat)));
}

TEST(Embedding, NoIndicesGiveZeroGradients) {
  const at::Tensor weight = OnDevice(at::randn({13, 19})).requires_grad_();
  Embedding(weight, OnDevice(at::full({0}, 0, at::kLong))).sum().backward();
  EXPECT_TRUE(weight.grad().cpu().equal(at::full({13, 19}, 0.0)));
}

TEST(Embedding, RefusesAnIndexOutOfRange) {
  for (const int index : {-1, 13}) {
    EXPECT_THROW(Embedding(at::randn({13, 19}), at::full({2}, index, at::kLong)), c10::Error);
  }
}

}  // namespace
}  // namespace baton::kernels
