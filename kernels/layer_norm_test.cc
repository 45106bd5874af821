#include "baton/kernels/layer_norm.h"

#include <ATen/ops/layer_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/rms_norm.h>

#include "baton/kernels/internal/normalization.h"
#include "baton/kernels/internal/parity.h"
#include "baton/kernels/rms_norm.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::Tensors;

at::Tensor Bias(const Tensors& in) { return in.size() > 2 ? in[2] : at::Tensor(); }

at::Tensor Kernel(const Tensors& in) { return LayerNorm(in[0], in[1], Bias(in), 1e-3); }

at::Tensor Plain(const Tensors& in) {
  return at::layer_norm(in[0], in[1].sizes(), in[1], Bias(in), 1e-3);
}

void ExpectNorm(const internal::TensorFunction& kernel, const internal::TensorFunction& plain,
                const Tensors& inputs, size_t first_parameter = 1) {
  internal::ExpectParity(kernel, plain, inputs, first_parameter, /*fused_by_aten=*/true);
}

TEST(LayerNorm, MatchesATen) {
  ExpectNorm(Kernel, Plain, {at::randn({5}), at::randn({5}), at::randn({5})});
  ExpectNorm(Kernel, Plain, {at::randn({3, 111, 203}), at::randn({203}), at::randn({203})});
  ExpectNorm(Kernel, Plain, {at::randn({64, 9}).t(), at::randn({64})});
}

TEST(LayerNorm, PassesOnInfinitiesAndNans) {
  internal::ExpectSameNonFinite(Kernel, Plain, {at::randn({3, 21}), at::randn({21})});
}

TEST(LayerNorm, SurvivesALargeOffset) {
  const at::Tensor x = at::randn({4, 1001}).add(1e4);
  const at::Tensor weight = at::ones({1001});
  internal::ExpectClose(Kernel({x, weight}), Plain({x.to(at::kDouble), weight.to(at::kDouble)}),
                        5e-4);
}

TEST(LayerNorm, LeavesOtherShapesToATen) {
  const at::Tensor x = at::randn({3, 9});
  EXPECT_TRUE(LayerNorm(x, {}, {}).equal(at::layer_norm(x, {9})));
  EXPECT_THROW(LayerNorm(x, at::ones({8}), {}), c10::Error);
}

TEST(RmsNorm, MatchesATen) {
  const auto kernel = [](const Tensors& in) { return internal::RmsNorm(in[0], in[1], 1e-3); };
  const auto plain = [](const Tensors& in) {
    return at::rms_norm(in[0], in[1].sizes(), in[1], 1e-3);
  };
  ExpectNorm(kernel, plain, {at::randn({5}), at::randn({5})});
  ExpectNorm(kernel, plain, {at::randn({3, 111, 203}).add(1), at::randn({203})});
  ExpectNorm(kernel, plain, {at::randn({64, 9}).t(), at::randn({64})});
  ExpectNorm(kernel, plain, {at::randn({7, 5, 40}).narrow(1, 1, 3), at::randn({40})});
  internal::ExpectSameNonFinite(kernel, plain, {at::randn({3, 21}), at::randn({21})});
  const Tensors strided = {at::randn({3, 9}), at::randn({9, 2}).select(1, 0)};
  internal::ExpectClose(kernel(strided), plain(strided));
  EXPECT_THROW(kernel({at::randn({3, 9}), at::ones({1})}), c10::Error);
}

// Two steps along a residual stream, as a block takes them. The inputs are the stream, a branch and
// the norm's parameters. Under autocast the branches are bf16.
at::Tensor Block(const Tensors& in, bool fused) {
  const internal::NormParameters norm = {in[2], in.size() > 3 ? in[3] : at::Tensor(), 1e-3,
                                         in.size() > 3};
  const auto step = [&](const at::Tensor& x, const at::Tensor& branch) -> internal::NormalizedSum {
    if (fused) return internal::AddAndNormalize(x, branch, norm);
    const at::Tensor sum = branch.defined() ? x.add(branch) : x;
    return {sum, norm.centered ? Plain({sum, norm.weight, norm.bias})
                               : at::rms_norm(sum, norm.weight.sizes(), norm.weight, 1e-3)};
  };
  const auto [stream, first] = step(in[0], {});
  const auto [sum, second] = step(stream, first.mul(in[1].to(first.scalar_type())));
  return fused ? internal::AddBranch(sum, second) : sum.add(second);
}

TEST(AddAndNormalize, MatchesSeparateSumsAndNorms) {
  const auto kernel = [](const Tensors& in) { return Block(in, true); };
  const auto plain = [](const Tensors& in) { return Block(in, false); };
  ExpectNorm(kernel, plain, {at::randn({2, 67, 75}), at::randn({2, 67, 75}), at::randn({75})}, 2);
  ExpectNorm(kernel, plain,
             {at::randn({33, 9}).t(), at::randn({33, 9}).t(), at::randn({33}), at::randn({33})}, 2);
  internal::ExpectSameNonFinite(kernel, plain,
                                {at::randn({3, 21}), at::randn({3, 21}), at::randn({21})});
}

TEST(AddAndNormalize, LeavesAFrozenStreamFrozen) {
  const at::Tensor x = at::randn({3, 9});
  const internal::NormParameters norm = {at::ones({9}).requires_grad_(), {}, 1e-3, false};
  for (const at::Tensor& branch : {at::Tensor(), x}) {
    const auto [sum, normalized] = internal::AddAndNormalize(x, branch, norm);
    EXPECT_TRUE(sum.equal(branch.defined() ? x.mul(2) : x));
    EXPECT_FALSE(sum.requires_grad());
    EXPECT_TRUE(normalized.requires_grad());
  }
}

TEST(AddAndNormalize, BroadcastsAndPromotesAsATenDoes) {
  const internal::NormParameters norm = {at::ones({9}), {}, 1e-3, false};
  const at::Tensor x = at::randn({3, 9}, at::kBFloat16);
  for (const at::Tensor& branch : {at::randn({9}, at::kBFloat16), at::randn({3, 9})}) {
    EXPECT_TRUE(internal::AddAndNormalize(x, branch, norm).sum.equal(x.add(branch)));
    EXPECT_TRUE(internal::AddBranch(x, branch).equal(x.add(branch)));
  }
}

}  // namespace
}  // namespace baton::kernels
