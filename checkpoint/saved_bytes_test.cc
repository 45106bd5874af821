#include "baton/checkpoint/saved_bytes.h"

#include <ATen/ATen.h>

#include "baton/base/testing/testing.h"
#include "baton/checkpoint/recompute.h"

namespace baton::checkpoint {
namespace {

using ::at::Tensor;

Tensor Activation() { return at::ones({10, 10}).requires_grad_() * 1; }  // 400 bytes.

TEST(SavedBytes, CountsSharedStorageOnceAndWholeAndParametersNever) {
  const Tensor x = Activation(), w = at::ones({10, 10}).requires_grad_();
  const SavedBytesCounter counter;
  x[0].sin();
  EXPECT_EQ(counter.bytes(), 400);
  const Tensor y = x.mm(w.t()) + x.t().cos();
  EXPECT_EQ(counter.bytes(), 400);
  y.exp().sin();  // Both save the exponential.
  EXPECT_EQ(counter.bytes(), 800);
}

TEST(SavedBytes, LeavesOutExactlyTheGivenParameters) {
  const Tensor x = at::ones({2, 10}).requires_grad_(), frozen = at::ones({10, 10});
  const SavedBytesCounter counter({frozen});
  x.sin().mm(frozen);
  EXPECT_EQ(counter.bytes(), 80);
}

TEST(SavedBytes, CountersNestAndAReusedAddressCountsAgain) {
  const SavedBytesCounter outer;
  for (int i = 0; i < 5; ++i) {
    const SavedBytesCounter inner;
    Activation().sin();
    EXPECT_EQ(inner.bytes(), 400);
  }
  EXPECT_EQ(outer.bytes(), 2000);
}

TEST(SavedBytes, ARecomputedFunctionHoldsOnlyTheOutermostInput) {
  const auto inner = [](Tensor x) { return x.sin().sin(); };
  const SavedBytesCounter counter;
  Recompute([](Tensor x) { return x + x; }, Activation());
  EXPECT_EQ(counter.bytes(), 0) << "it saves nothing, and so needs no input";
  Recompute([inner](Tensor x) { return Recompute(inner, Recompute(inner, x)); }, Activation())
      .sum()
      .backward();
  EXPECT_EQ(counter.bytes(), 400);
}

TEST(SavedBytes, CountsThePartsOfASparseTensor) {
  const Tensor sparse = at::eye(10).to_sparse(), w = at::ones({10, 10}).requires_grad_();
  const SavedBytesCounter counter;
  at::mm(sparse, w);
  EXPECT_EQ(counter.bytes(), 10 * (2 * 8 + 4));
}

TEST(SavedBytes, AChangeInPlaceIsStillAnError) {
  const SavedBytesCounter counter;
  const Tensor y = Activation().exp();
  EXPECT_THAT([&] { y.mul_(2).sum().backward(); },
              ::testing::ThrowsMessage<std::exception>(::testing::HasSubstr("changed in place")));
}

}  // namespace
}  // namespace baton::checkpoint
