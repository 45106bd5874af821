// Each pass against ATen in double precision, on every instruction set, type and length of tail.
#include "baton/kernels/internal/rows.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <cstdint>
#include <functional>

#include "baton/kernels/internal/each_target.h"
#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parity.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

// Random values, followed by large ones that no pass may read or write.
class Values {
 public:
  Values(int64_t n, at::ScalarType type)
      : n_(n), all_(at::randn({n + 72}, type).mul(1000)), beyond_(all_.slice(0, n).clone()) {
    tensor().copy_(at::randn({n}));
    exact = tensor().to(at::kDouble).requires_grad_();
  }

  at::Tensor tensor() const { return all_.narrow(0, 0, n_); }
  Row row() const { return FloatRows(all_)[0]; }
  float* floats() const { return all_.mutable_data_ptr<float>(); }

  void Expect(const at::Tensor& expected) const {
    ExpectClose(tensor(), expected.detach(), row().bf16 ? 4e-3 : 2e-5);
    EXPECT_TRUE(all_.slice(0, n_).equal(beyond_));
  }

  at::Tensor exact;  // The first values, as a leaf.

 private:
  int64_t n_;
  at::Tensor all_, beyond_;
};

void ForEachCase(const std::function<void(int64_t n, at::ScalarType type)>& test) {
  ForEachVectorTarget([&] {
    for (const int64_t n : {1, 3, 8, 15, 16, 33, 64, 65, 571}) {
      for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
        SCOPED_TRACE(::testing::Message() << n << " of " << type);
        test(n, type);
      }
    }
  });
}

at::Tensor Gradient(const at::Tensor& y, const Values& x, const Values& dy) {
  return torch::autograd::grad({y}, {x.exact}, {dy.exact.detach()}, /*retain_graph=*/true)[0];
}

TEST(Rows, ConvertEveryBf16AsATenDoes) {
  // Every bf16 and its neighbours in fp32, with the ties and their neighbours.
  const at::Tensor high = at::arange(-(1 << 15), 1 << 15, at::kInt).mul(1 << 16);
  ForEachVectorTarget([&] {
    for (const int low : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      const at::Tensor x = high.add(low).view(at::kFloat).slice(0, 3);
      const at::Tensor rounded = at::empty(x.sizes(), at::kBFloat16);
      const at::Tensor back = at::empty(x.sizes());
      CopyRow(FloatRows(x)[0], FloatRows(rounded)[0], x.numel());
      CopyRow(FloatRows(rounded)[0], FloatRows(back)[0], x.numel());
      const double least_normal = 0x1p-126;
      EXPECT_TRUE(back.to(at::kDouble)
                      .allclose(x.to(at::kBFloat16).to(at::kDouble), 0, least_normal,
                                /*equal_nan=*/true));
    }
  });
}

TEST(Rows, AddAndMultiply) {
  ForEachCase([](int64_t n, at::ScalarType type) {
    const Values x(n, at::kFloat), y(n, type), sum(n, type), matrix(3 * n, type);
    AddRows(x.row(), y.row(), sum.row(), n);
    sum.Expect(x.exact.add(y.exact));
    const Values dots(3, at::kFloat), weights(3, at::kFloat), mixed(n, at::kFloat);
    AddDotProducts(x.floats(), matrix.row(), n, 3, dots.floats(), n);
    dots.Expect(dots.exact.add(matrix.exact.view({3, n}).mv(x.exact)));
    MixRows(weights.floats(), matrix.row(), 3, mixed.floats(), n);
    mixed.Expect(weights.exact.matmul(matrix.exact.view({3, n})));
  });
}

TEST(Rows, Activate) {
  ForEachCase([](int64_t n, at::ScalarType type) {
    for (const bool gelu : {true, false}) {
      const Values x(gelu ? n : 2 * n, type), dx(gelu ? n : 2 * n, type);
      const Values y(n, type), again(n, type), dy(n, type);
      const at::Tensor expected = gelu ? at::gelu(x.exact, "tanh")
                                       : at::silu(x.exact.slice(0, 0, n)).mul(x.exact.slice(0, n));
      (gelu ? GeluRow : SwiGluRow)(x.row(), y.row(), n);
      (gelu ? GeluRowBackward : SwiGluRowBackward)(x.row(), dy.row(), dx.row(), again.row(), n);
      y.Expect(expected);
      again.Expect(expected);
      dx.Expect(Gradient(expected, x, dy));
    }
  });
}

TEST(Rows, CopyAndRotateStridedRows) {
  ForEachCase([](int64_t n, at::ScalarType type) {
    const Values x(2 * (2 * n + 5), type), y(4 * n, type);
    const at::Tensor rows = x.exact.view({2, -1}).narrow(1, 0, 2 * n);
    CopyRows({x.row(), 2 * n + 5}, {y.row(), 2 * n}, 2, 2 * n);
    y.Expect(rows.flatten());
    const at::Tensor angles = at::randn({2, n});
    const at::Tensor cos = angles.cos(), sin = angles.sin();
    RotateRows({x.row(), 2 * n + 5},
               {cos.const_data_ptr<float>(), sin.const_data_ptr<float>(), n, -1}, {y.row(), 2 * n},
               2, n);
    const Tensors halves = rows.chunk(2, 1);
    y.Expect(at::cat({halves[0].mul(cos).add(halves[1].mul(sin)),
                      halves[1].mul(cos).sub(halves[0].mul(sin))},
                     1)
                 .flatten());
  });
}

TEST(Rows, Normalize) {
  ForEachCase([](int64_t n, at::ScalarType type) {
    for (const bool centered : {true, false}) {
      const Values x(n, type), y(n, type), dy(n, type), bypass(n, type), dx(n, type);
      const Values weight(n, at::kFloat), bias(n, at::kFloat), dweight(n, at::kFloat),
          dbias(n, at::kFloat);
      const at::Tensor expected = (centered ? at::layer_norm(x.exact, {n}, weight.exact, {}, 0.5)
                                            : at::rms_norm(x.exact, {n}, weight.exact, 0.5))
                                      .add(bias.exact);
      NormalizeRow({centered, 0.5}, x.row(), weight.floats(), bias.floats(), y.row(), n);
      y.Expect(expected);
      NormalizeRowBackward({centered, 0.5}, x.row(), weight.floats(), dy.row(), bypass.row(),
                           dx.row(), dweight.floats(), dbias.floats(), n);
      dx.Expect(Gradient(expected, x, dy).add(bypass.exact));
      dweight.Expect(Gradient(expected, weight, dy).add(dweight.exact));
      dbias.Expect(dy.exact.add(dbias.exact));
    }
  });
}

TEST(Rows, TakeAnAdamWStep) {
  ForEachCase([](int64_t n, at::ScalarType /*type*/) {
    const Values g(n, at::kFloat), p(n, at::kFloat), m(n, at::kFloat), v(n, at::kFloat);
    v.tensor().abs_();
    AdamWRow({.rate = 0.1,
              .beta1 = 0.9,
              .beta2 = 0.8,
              .epsilon = 0.01,
              .weight_decay = 0.2,
              .gradient_factor = 0.5,
              .step = 2},
             g.floats(), p.floats(), m.floats(), v.floats(), n);
    const at::Tensor average = m.exact.mul(0.9).add(g.exact.mul(0.5), 0.1);
    const at::Tensor square = v.exact.abs().mul(0.8).add(g.exact.mul(0.5).square(), 0.2);
    m.Expect(average);
    v.Expect(square);
    p.Expect(p.exact.mul(0.98).sub(average.div(0.19).div(square.div(0.36).sqrt().add(0.01)), 0.1));
  });
}

}  // namespace
}  // namespace baton::kernels::internal
