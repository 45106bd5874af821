#include "baton/kernels/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "baton/kernels/cached_attention.h"
#include "baton/kernels/grouped_attention.h"
#include "baton/kernels/internal/device_features.h"
#include "baton/kernels/internal/parity.h"
#include "baton/tools/testing/device_under_test.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::ExpectParity;
using internal::GroupedAttention;
using internal::GroupedAttentionOptions;
using internal::OnDevice;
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
               [&](const Tensors& in) { return Plain(in[0], heads); }, {qkv}, 1,
               /*fused_by_aten=*/true);
}

TEST(CausalAttention, MatchesTheDefinition) {
  ExpectMatch(at::randn({1, 1, 3}), 1);
  ExpectMatch(at::randn({2, 48, 3 * 2 * 16}), 2);
  ExpectMatch(at::randn({2, 101, 3 * 3 * 7}), 3);
  ExpectMatch(at::randn({1, 3 * 67, 401}).mT(), 1);
  if (!testing::DeviceUnderTest().is_cpu()) return;  // The rest is for the CPU's blocks.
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

// The lengths of each row's documents.
using Documents = std::vector<std::vector<int64_t>>;

at::Tensor PositionsOf(const Documents& rows) {
  Tensors positions;
  for (const auto& lengths : rows) {
    for (const int64_t length : lengths) positions.push_back(at::arange(length));
  }
  return at::cat(positions).view({std::ssize(rows), -1});
}

// Attention on one document[length, width], a head at a time.
at::Tensor PlainDocument(const at::Tensor& document, const GroupedAttentionOptions& options) {
  const int64_t length = document.size(0);
  Tensors parts = document.chunk(options.heads + 2 * options.kv_heads, 1);
  for (int64_t i = 0; options.frequencies.defined() && i < options.heads + options.kv_heads; ++i) {
    const at::Tensor angles = at::arange(length).outer(options.frequencies).repeat({1, 2});
    const at::Tensor exact = angles.to(document.scalar_type());
    const Tensors halves = parts[i].chunk(2, 1);
    parts[i] =
        parts[i].mul(exact.cos()).add(at::cat({halves[1].neg(), halves[0]}, 1).mul(exact.sin()));
  }
  at::Tensor visible = at::ones({length, length}, at::kBool).tril();
  if (options.window > 0) visible = visible.triu(1 - options.window);
  Tensors outputs;
  for (int64_t head = 0; head < options.heads; ++head) {
    const int64_t key = options.heads + head * options.kv_heads / options.heads;
    const at::Tensor scores = parts[head].mm(parts[key].t()).div(std::sqrt(parts[0].size(1)));
    outputs.push_back(scores.masked_fill(visible.logical_not(), -INFINITY)
                          .softmax(1)
                          .mm(parts[key + options.kv_heads]));
  }
  return at::cat(outputs, 1);
}

at::Tensor PlainRows(const at::Tensor& qkv, const Documents& rows,
                     const GroupedAttentionOptions& options) {
  Tensors outputs;
  for (int64_t row = 0; row < qkv.size(0); ++row) {
    for (const at::Tensor& document : qkv[row].split_with_sizes(rows[row])) {
      outputs.push_back(PlainDocument(document, options));
    }
  }
  return at::cat(outputs).view({qkv.size(0), qkv.size(1), -1});
}

void ExpectGrouped(const at::Tensor& qkv, const Documents& rows,
                   const GroupedAttentionOptions& options) {
  const bool packed = std::ranges::any_of(rows, [](const auto& row) { return row.size() > 1; });
  const at::Tensor positions = packed ? PositionsOf(rows).t().contiguous().t() : at::zeros({0});
  ExpectParity(
      [&](const Tensors& in) { return GroupedAttention(in[0], OnDevice(positions), options); },
      [&](const Tensors& in) { return PlainRows(in[0], rows, options); }, {qkv}, 1,
      /*fused_by_aten=*/true);
}

TEST(GroupedAttention, MatchesEachDocumentAlone) {
  const Documents packed = {{1, 60, 3, 87}, {150, 1}};
  ExpectGrouped(at::randn({1, 1, 4 * 2}), {{1}}, {2, 1, at::rand({1})});
  ExpectGrouped(at::randn({2, 101, 10 * 22}), {{101}, {101}}, {6, 2, at::rand({11})});
  ExpectGrouped(at::randn({2, 151, 5 * 64}), packed, {3, 1, at::rand({32})});
  ExpectGrouped(at::randn({1, 160, 10 * 32}), {{70, 90}}, {6, 2, at::rand({16})});
  ExpectGrouped(at::randn({2, 6 * 7, 151}).mT(), packed, {.heads = 2, .kv_heads = 2});
  ExpectGrouped(at::randn({2, 151, 8 * 5}), packed, {.heads = 4, .kv_heads = 2, .window = 50});
  ExpectGrouped(at::randn({1, 131, 3 * 6}), {{131}}, {1, 1, at::rand({3}), /*window=*/2});
  // An accelerator's flash kernel takes heads whose size is a multiple of 8.
  ExpectGrouped(at::randn({2, 8 * 8, 151}).mT(), packed, {.heads = 4, .kv_heads = 2, .window = 3});
  ExpectGrouped(at::randn({3, 40, 4 * 8}), {{40}, {40}, {40}}, {2, 1, at::rand({4}), /*window=*/9});
  ExpectGrouped(at::randn({2, 2, 4 * 8}), {{1, 1}, {1, 1}}, {2, 1, at::rand({4})});
}

TEST(GroupedAttention, FollowsPositionsAndFrequenciesThatChangeBetweenCalls) {
  const at::Tensor qkv = at::randn({2, 9, 4 * 6});
  const GroupedAttentionOptions options = {2, 1, at::rand({3})};
  ExpectGrouped(qkv, {{4, 5}, {9}}, options);
  ExpectGrouped(qkv, {{9}, {5, 4}}, options);
  options.frequencies.mul_(2);
  ExpectGrouped(qkv, {{9}, {5, 4}}, options);
}

bool UsesFlashKernel(const at::Tensor& qkv, const at::Tensor& positions) {
  static bool used = false;
  used = false;
  const auto watch = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    used = used || std::string_view(call.name()) == "aten::_flash_attention_forward";
    return nullptr;
  };
  const at::CallbackHandle handle = at::addThreadLocalCallback(at::RecordFunctionCallback(watch));
  const at::Tensor y =
      GroupedAttention(OnDevice(qkv), OnDevice(positions), {.heads = 2, .kv_heads = 1});
  at::removeCallback(handle);
  internal::ExpectClose(y, GroupedAttention(qkv, positions, {.heads = 2, .kv_heads = 1}), 2e-2);
  return used;
}

TEST(GroupedAttention, AnAcceleratorUsesFlashAttentionWhereThatApplies) {
  if (testing::DeviceUnderTest().is_cpu()) GTEST_SKIP() << "the CPU has a kernel of its own";
  ASSERT_TRUE(internal::HasFlashAttention(testing::DeviceUnderTest()))
      << "it needs Ampere or later";
  const at::Tensor qkv = at::randn({2, 9, 4 * 8}, at::kBFloat16);
  const at::Tensor positions = PositionsOf({{4, 5}, {1, 2, 6}});
  EXPECT_TRUE(UsesFlashKernel(qkv, positions));
  EXPECT_TRUE(UsesFlashKernel(qkv, at::zeros({0})));
  EXPECT_TRUE(UsesFlashKernel(qkv, PositionsOf({{9}, {9}}).add(3)));
  EXPECT_FALSE(UsesFlashKernel(qkv.to(at::kFloat), positions));
  EXPECT_FALSE(UsesFlashKernel(qkv.slice(2, 0, 4 * 6), positions));
  EXPECT_FALSE(UsesFlashKernel(qkv, positions.clamp_max(2)));
  at::globalContext().setSDPUseFlash(false);
  EXPECT_FALSE(UsesFlashKernel(qkv, positions));
  at::globalContext().setSDPUseFlash(true);
}

// The result is linear in the values, so its sum is their product with their gradient, but only if
// backward drops the weights that forward did.
TEST(GroupedAttention, BackwardDropsWhatForwardDid) {
  const at::Tensor qkv = OnDevice(at::rand({2, 9, 3 * 8})).requires_grad_();
  const at::Tensor positions = OnDevice(PositionsOf({{4, 5}, {1, 2, 6}}));
  const auto attend = [&](double dropout) {
    return internal::Autocast([&](const Tensors& in) {
      return GroupedAttention(in[0], positions, {.dropout = dropout});
    })({qkv});
  };
  const at::Tensor y = attend(0.5).to(at::kFloat);
  EXPECT_FALSE(y.allclose(attend(0).to(at::kFloat), 0.1, 0.1));
  const at::Tensor gradient = torch::autograd::grad({y.sum()}, {qkv})[0];
  internal::ExpectClose(gradient.mul(qkv).slice(2, 16).sum(1), y.sum(1), 2e-2);
}

TEST(GroupedAttention, ASpoiltQueryOrKeyReachesOnlyTheTokensThatUseIt) {
  const Documents rows = {{20, 30, 11}, {61}};
  const GroupedAttentionOptions options = {2, 1, at::rand({3})};
  const internal::TensorFunction kernel = [&](const Tensors& in) {
    return GroupedAttention(in[0], PositionsOf(rows), options);
  };
  for (const float value : {NAN, INFINITY}) {
    for (const int64_t head : {1, 2}) {
      const at::Tensor qkv = at::randn({2, 61, 4 * 6});
      qkv[0][25].narrow(0, 6 * head, 6).fill_(value);
      const at::Tensor expected = PlainRows(qkv, rows, options).isfinite();
      EXPECT_FALSE(expected.all().item<bool>());
      EXPECT_TRUE(kernel({qkv}).isfinite().equal(expected));
      EXPECT_TRUE(internal::Autocast(kernel)({qkv}).isfinite().equal(expected));
    }
  }
}

TEST(GroupedAttention, RefusesBadArguments) {
  const at::Tensor qkv = at::randn({2, 9, 4 * 6});
  const at::Tensor positions = PositionsOf({{9}, {9}});
  EXPECT_THROW(GroupedAttention(qkv, {}, {.heads = 4, .kv_heads = 0}), c10::Error);
  EXPECT_THROW(GroupedAttention(qkv, {}, {.heads = 2, .kv_heads = 3}), c10::Error);
  EXPECT_THROW(GroupedAttention(qkv, {}, {.heads = 3, .kv_heads = 1}), c10::Error);
  EXPECT_THROW(GroupedAttention(qkv, {}, {2, 1, at::rand({2})}), c10::Error);
  EXPECT_THROW(GroupedAttention(qkv, positions[0], {.heads = 2, .kv_heads = 1}), c10::Error);
  EXPECT_THROW(GroupedAttention(qkv, positions.to(at::kFloat), {.heads = 2, .kv_heads = 1}),
               c10::Error);
  EXPECT_THROW(GroupedAttention(qkv, positions.neg(), {.heads = 2, .kv_heads = 1}), c10::Error);
}

TEST(AttendCached, GivesWhatOnePassDoes) {
  const std::vector<GroupedAttentionOptions> cases = {
      {6, 2, at::rand({21})}, {.heads = 2, .kv_heads = 2}, {4, 1, at::rand({21}), /*window=*/5}};
  for (const GroupedAttentionOptions& options : cases) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      const at::Tensor qkv =
          at::randn({1, (options.heads + 2 * options.kv_heads) * 42, 37}, type).mT();
      const at::Tensor cache = at::ones({2 * options.kv_heads, 37, 42}, type).mul(NAN);
      Tensors steps;
      for (int64_t i = 0; i < 37; ++i) {
        steps.push_back(internal::AttendCached(qkv.narrow(1, i, 1), i, cache, options));
      }
      internal::ExpectClose(at::cat(steps, 1), PlainRows(qkv.to(at::kDouble), {{37}}, options),
                            type == at::kFloat ? 2e-5 : 2e-2);
      EXPECT_THROW(internal::AttendCached(qkv.narrow(1, 0, 1), 37, cache, options), c10::Error);
      const at::Tensor spoilt = qkv.narrow(1, 0, 1).mul(INFINITY);
      EXPECT_FALSE(
          internal::AttendCached(spoilt, 36, cache, options).isfinite().any().item<bool>());
    }
  }
}

}  // namespace
}  // namespace baton::kernels
