// Each softmax against ATen's in double precision, on every instruction set and in both types.
#include "baton/kernels/internal/softmax.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <tuple>

#include "baton/kernels/internal/each_target.h"
#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parity.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

// Fills the memory around a result, which no softmax may write.
constexpr double kUntouched = 512;

void ForEachCase(const std::function<void(int64_t n, at::ScalarType type, double error)>& test) {
  ForEachVectorTarget([&] {
    for (const int64_t n : {1, 3, 8, 15, 16, 33, 64, 65, 571}) {
      SCOPED_TRACE(n);
      test(n, at::kFloat, 2e-5);
      test(n, at::kBFloat16, 4e-3);
    }
  });
}

bool IsUntouched(const at::Tensor& x) { return x.eq(kUntouched).all().item<bool>(); }

TEST(SoftmaxRow, MatchesDoubles) {
  ForEachCase([](int64_t n, at::ScalarType type, double error) {
    const at::Tensor x = at::full({n + 72}, kUntouched, at::kFloat);
    const at::Tensor y = x.to(type, false, /*copy=*/true);
    float* values = x.mutable_data_ptr<float>();
    const at::Tensor scaled = x.slice(0, 0, n).normal_().to(at::kDouble).mul(0.5);
    const Denominator denominator = SoftmaxRow(values, 0.5, FloatRows(y)[0], n);
    ExpectClose(y.slice(0, 0, n), scaled.softmax(0), error);
    EXPECT_NEAR(denominator.Log(), scaled.logsumexp(0).item<double>(), 1e-6);
    EXPECT_TRUE(IsUntouched(x.slice(0, n)) && IsUntouched(y.slice(0, n)));
    for (const float spoilt : {NAN, INFINITY}) {
      x.zero_()[n / 2] = spoilt;
      EXPECT_TRUE(std::isnan(SoftmaxRow(values, 1, {}, n).Log()));
    }
  });
}

// Random arguments of `SoftmaxColumns`, with NaN wherever it should ignore x. Each matrix has spare
// columns after its strips, and a spare row.
class Columns {
 public:
  static constexpr int64_t kRows = 21;

  Columns(int64_t count, at::ScalarType type)
      : count_(count),
        padded_((count + kSoftmaxStrip - 1) / kSoftmaxStrip * kSoftmaxStrip),
        bounds_(std::get<0>(at::randint(kRows, {2, padded_}, at::kInt).sort(0))),
        x_(Frame(at::kFloat)),
        dy_(Frame(at::kFloat)),
        y_(Frame(type)),
        dx_(Frame(type)) {
    for (const at::Tensor& input : {x_, dy_}) {
      input.slice(0, 0, kRows).slice(1, 0, padded_).fill_(NAN);
      Used(input).normal_();
    }
    x().masked_fill_(masked(), NAN);
  }

  void Run(bool backward) const {
    SoftmaxColumns({kRows, count_, x_.stride(0), bounds_[0].const_data_ptr<int32_t>(),
                    bounds_[1].const_data_ptr<int32_t>(), 0.5, x_.mutable_data_ptr<float>(),
                    FloatRows(y_)[0], backward ? dy_.const_data_ptr<float>() : nullptr,
                    FloatRows(dx_)[0]});
    for (const at::Tensor& frame : {x_, y_, dx_}) {
      EXPECT_TRUE(IsUntouched(frame[kRows]) && IsUntouched(frame.slice(1, padded_)));
    }
  }

  at::Tensor masked() const {
    const at::Tensor row = at::arange(kRows).unsqueeze(1);
    return Used(row.lt(bounds_[0]).logical_or(row.gt(bounds_[1])));
  }
  at::Tensor x() const { return Used(x_); }
  at::Tensor dy() const { return Used(dy_); }
  at::Tensor y() const { return Used(y_); }
  at::Tensor dx() const { return Used(dx_); }

 private:
  at::Tensor Frame(at::ScalarType type) const {
    return at::full({kRows + 1, padded_ + 32}, kUntouched, type);
  }
  at::Tensor Used(const at::Tensor& frame) const {
    return frame.slice(0, 0, kRows).slice(1, 0, count_);
  }

  int64_t count_, padded_;
  at::Tensor bounds_, x_, dy_, y_, dx_;
};

TEST(SoftmaxColumns, MatchesDoubles) {
  ForEachCase([](int64_t n, at::ScalarType type, double error) {
    for (const bool backward : {false, true}) {
      const Columns columns(n, type);
      const at::Tensor x = columns.x().to(at::kDouble).requires_grad_();
      const at::Tensor y = x.masked_fill(columns.masked(), -INFINITY).mul(0.5).softmax(0);
      y.backward(columns.dy().to(at::kDouble));
      columns.Run(backward);
      ExpectClose(columns.y(), y.detach(), error);
      EXPECT_EQ(columns.y().masked_select(columns.masked()).count_nonzero().item<int64_t>(), 0);
      if (backward) ExpectClose(columns.dx(), x.grad(), error);
      EXPECT_EQ(IsUntouched(columns.dx()), !backward);
    }
  });
}

// Trained models put most of a query's attention on the first key. Each other key here weighs less
// than half of fp32's last digit beside it, but together they weigh 0.1%.
TEST(SoftmaxColumns, CountsTheSmallWeightsOfALongContext) {
  constexpr int64_t kKeys = 32'768;
  const at::Tensor first = at::zeros({kSoftmaxStrip}, at::kInt);
  const at::Tensor last = at::full({kSoftmaxStrip}, kKeys - 1, at::kInt);
  const at::Tensor scores = at::full({kKeys, kSoftmaxStrip}, -17, at::kDouble);
  const at::Tensor dy = at::full({kKeys, kSoftmaxStrip}, 1, at::kFloat);
  scores[0] = 0;
  dy[0] = 2;
  const at::Tensor expected = scores.requires_grad_().softmax(0);
  expected.backward(dy.to(at::kDouble));
  ForEachVectorTarget([&] {
    const at::Tensor x = scores.detach().to(at::kFloat), y = x.clone(), dx = x.clone();
    SoftmaxColumns({kKeys, kSoftmaxStrip, kSoftmaxStrip, first.const_data_ptr<int32_t>(),
                    last.const_data_ptr<int32_t>(), 1, x.mutable_data_ptr<float>(), FloatRows(y)[0],
                    dy.const_data_ptr<float>(), FloatRows(dx)[0]});
    EXPECT_LT(y.sub(expected.detach()).abs().max().item<double>(), 2e-5);
    EXPECT_LT(dx.sub(scores.grad()).abs().max().item<double>(), 2e-5);
  });
}

TEST(SoftmaxColumns, AValueThatIsNotFiniteSpoilsOnlyItsColumn) {
  ForEachCase([](int64_t n, at::ScalarType type, double /*error*/) {
    const at::Tensor is_spoilt = at::arange(n).eq(n / 2);
    for (const float spoilt : {NAN, INFINITY}) {
      const Columns columns(n, type);
      const int64_t row = columns.masked().select(1, n / 2).to(at::kInt).argmin().item<int64_t>();
      columns.x()[row][n / 2] = spoilt;
      columns.Run(/*backward=*/true);
      for (const at::Tensor& result : {columns.y(), columns.dx()}) {
        EXPECT_TRUE(result.isnan().equal(is_spoilt.expand(result.sizes())));
      }
    }
  });
}

}  // namespace
}  // namespace baton::kernels::internal
