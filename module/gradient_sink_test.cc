#include "baton/module/gradient_sink.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "baton/base/testing/testing.h"

namespace baton::module {
namespace {

using ::torch::autograd::AutogradContext;
using ::torch::autograd::variable_list;

struct Multiply : torch::autograd::Function<Multiply> {
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& x, const at::Tensor& w) {
    ctx->save_for_backward({x, w});
    return x * w;
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& dy) {
    const variable_list saved = ctx->get_saved_variables();
    at::Tensor dw = dy[0] * saved[0];
    if (GradientSink* sink = GradientSink::Of(saved[1])) {
      sink->Add(
          [dw](at::Tensor& sum, bool overwrite) { overwrite ? sum.copy_(dw) : sum.add_(dw); });
      dw.reset();
    }
    return {dy[0] * saved[1], dw};
  }
};

class GradientSinkTest : public ::testing::Test {
 protected:
  GradientSinkTest() {
    sink_.OnReady([this] { ++ready_; });
  }

  at::Tensor x_ = at::rand(5).requires_grad_();
  at::Tensor w_ = at::rand(5).requires_grad_();
  GradientSink sink_{w_, at::full(5, NAN)};
  int ready_ = 0;
};

TEST_F(GradientSinkTest, KernelsAndAutogradShareTheBuffer) {
  (Multiply::apply(x_, w_) + 2 * w_).sum().backward();
  EXPECT_TRUE(w_.grad().is_same(sink_.buffer()));
  EXPECT_TRUE(w_.grad().allclose(x_ + 2));
  EXPECT_EQ(ready_, 1);

  w_.mutable_grad().reset();
  (3 * w_).sum().backward();
  Multiply::apply(x_, w_).sum().backward();
  EXPECT_TRUE(sink_.buffer().allclose(x_ + 3));
  EXPECT_EQ(ready_, 3);
}

TEST_F(GradientSinkTest, GradLeavesItAlone) {
  EXPECT_TRUE(torch::autograd::grad({Multiply::apply(x_, w_).sum()}, {w_})[0].equal(x_));
  torch::autograd::grad({Multiply::apply(x_, w_).sum()}, {x_});
  EXPECT_FALSE(w_.grad().defined());
}

TEST_F(GradientSinkTest, AHookOnTheParameterSeesTheGradient) {
  w_.register_hook([](const at::Tensor& gradient) { return 2 * gradient; });
  Multiply::apply(x_, w_).sum().backward();
  EXPECT_TRUE(w_.grad().allclose(2 * x_));
}

TEST_F(GradientSinkTest, DeferredWorkIsReadyOnlyOnceItHasRun) {
  DeferredWork deferred;
  sink_.DeferTo(&deferred);
  Multiply::apply(x_, w_).sum().backward();
  sink_.DeferTo(nullptr);
  EXPECT_FALSE(w_.grad().defined());
  EXPECT_EQ(ready_, 0);
  deferred.Run();
  EXPECT_TRUE(w_.grad().equal(x_));
  EXPECT_EQ(ready_, 1);
}

}  // namespace
}  // namespace baton::module
