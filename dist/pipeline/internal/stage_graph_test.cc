#include "baton/dist/pipeline/internal/stage_graph.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/custom_function.h>

#include "baton/base/testing/testing.h"

namespace baton::dist::internal {
namespace {

using T = at::Tensor;
using ::torch::autograd::AutogradContext;
using ::torch::autograd::variable_list;

// Computes both gradients, whichever are needed, and counts its calls.
struct Eager : torch::autograd::Function<Eager> {
  static inline int calls = 0;
  static T forward(AutogradContext* ctx, const T& x, const T& w) {
    ctx->save_for_backward({x, w});
    return x * w;
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& dy) {
    ++calls;
    return {dy[0] * ctx->get_saved_variables()[1], dy[0] * ctx->get_saved_variables()[0]};
  }
};

int products = 0;

// The matrix products that `fn` does.
int CountProducts(const std::function<void()>& fn) {
  products = 0;
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
        products += op.name() == std::string("aten::mm") ? 1 : 0;
        return nullptr;
      }));
  fn();
  at::removeCallback(handle);
  return products;
}

// Returns the products of I and of W.
std::pair<int, int> ExpectSplitEqualsFull(const std::function<T(T, T)>& stage) {
  const T x = at::randn({4, 4}, at::kDouble).requires_grad_();
  const T w = at::randn({4, 4}, at::kDouble).requires_grad_();
  const T full = stage(x.clone(), w);
  const T dy = at::randn_like(full);
  const int full_products = CountProducts([&] { full.backward(dy); });
  const T dw = std::exchange(w.mutable_grad(), T());

  StageGraph graph;
  module::Values values{{x.detach().clone().requires_grad_()}, {}};
  graph.Enter(values);
  graph.Leave({{stage(values.positional[0], w)}, {}});
  T dx;
  const int input = CountProducts([&] { dx = graph.BackwardInputs({dy}, {})[0]; });
  EXPECT_FALSE(w.grad().defined());
  const int weight = CountProducts([&] { graph.BackwardWeights(); });
  EXPECT_TRUE(x.grad().defined() ? dx.allclose(x.grad()) : !dx.defined());
  EXPECT_TRUE(dw.defined() ? w.grad().allclose(dw) : !w.grad().defined());
  EXPECT_EQ(input + weight, full_products);
  return {input, weight};
}

TEST(StageGraphTest, EachProductIsDoneOnceAndInItsOwnPass) {
  EXPECT_EQ(ExpectSplitEqualsFull([](const T& x, const T& w) { return x.mm(w).mm(w).sum(); }),
            std::pair(2, 2));
  EXPECT_EQ(ExpectSplitEqualsFull([](const T& x, const T& w) { return x.mm(w.mm(w)); }),
            std::pair(1, 3));
}

TEST(StageGraphTest, UnusedInputsAndWeights) {
  ExpectSplitEqualsFull([](const T& x, const T& /*w*/) { return x; });
  ExpectSplitEqualsFull([](const T& /*x*/, const T& w) { return w.mm(w); });
}

TEST(StageGraphTest, AnOpWithSeveralOutputs) {
  ExpectSplitEqualsFull([](const T& x, const T& w) {
    const auto [solution, triangle] = at::triangular_solve(x, w + 4 * at::eye(4));
    const auto parts = (x * w).unbind(0);
    return solution + parts[3] * 2 + parts[0];
  });
}

TEST(StageGraphTest, ChangesInPlace) {
  ExpectSplitEqualsFull([](const T& x, const T& w) { return x.relu_().mm(w); });
  ExpectSplitEqualsFull([](const T& x, const T& w) {
    T y = x * 2;
    y[1].mul_(w[0]);
    return y;
  });
}

TEST(StageGraphTest, AHookRunsOnce) {
  ExpectSplitEqualsFull([](const T& x, const T& w) {
    T y = x.mm(w);
    y.register_hook([](const T& gradient) { return 3 * gradient; });
    return y;
  });
}

TEST(StageGraphTest, ACustomFunctionThatComputesEverythingRunsOnce) {
  ExpectSplitEqualsFull([](const T& x, const T& w) { return Eager::apply(x, w.exp()); });
  EXPECT_EQ(Eager::calls, 2);  // Once for the full pass.
}

// 2·x·w, whose backward function doubles its incoming gradient in place.
struct Doubling : torch::autograd::Function<Doubling> {
  static T forward(AutogradContext* ctx, const T& x, const T& w) {
    ctx->save_for_backward({x, w});
    return 2 * x * w;
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& dy) {
    const variable_list saved = ctx->get_saved_variables();
    dy[0].mul_(2);
    return {ctx->needs_input_grad(0) ? dy[0] * saved[1] : T(),
            ctx->needs_input_grad(1) ? dy[0] * saved[0] : T()};
  }
};

TEST(StageGraphTest, AGradientThatIsChangedInPlace) {
  ExpectSplitEqualsFull([](const T& x, const T& w) { return Doubling::apply(x, w) * 3; });
  // The sum hands one tensor to the weight and to what changes it.
  ExpectSplitEqualsFull(
      [](const T& x, const T& w) { return (Doubling::apply(x, x.exp()) + w) * 3; });
  ExpectSplitEqualsFull([](const T& x, const T& w) {
    const T y = x.sin();
    y.register_hook([](const T& gradient) { return gradient.mul_(5); });
    return (y + w) * 3;
  });
}

}  // namespace
}  // namespace baton::dist::internal
