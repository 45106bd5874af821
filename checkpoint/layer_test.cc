#include "baton/checkpoint/layer.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>
#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <vector>

#include "baton/base/testing/testing.h"
#include "baton/checkpoint/planner.h"
#include "baton/checkpoint/recompute.h"
#include "baton/checkpoint/saved_bytes.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/stack.h"

namespace baton::checkpoint {
namespace {

using ::at::Tensor;
using ::baton::module::Values;
using ::torch::autograd::AutogradContext;
using ::torch::autograd::variable_list;

int products = 0;
int sinks_found = 0;

Tensor ProductOp(const Tensor& x, const Tensor& w) {
  ++products;
  return x.mm(w);
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def("test_product(Tensor x, Tensor w) -> Tensor");
  library.impl("test_product", c10::DispatchKey::CPU, &ProductOp);
}

// Built as the kernels are.
struct Product : torch::autograd::Function<Product> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& w) {
    context->save_for_backward({x, w});
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow("baton::test_product", "")
        .typed<decltype(ProductOp)>()
        .call(x, w);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    sinks_found += module::GradientSink::Of(context->get_saved_variables()[1]) != nullptr;
    return {incoming[0].mm(saved[1].t()), saved[0].t().mm(incoming[0])};
  }
};

constexpr int64_t kRow = 8 * 4 * sizeof(float);  // One activation of 8 by 4.

struct Block : torch::nn::Module {
  Tensor forward(const Tensor& x, const Tensor& mask) {
    return Product::apply(Product::apply(x * mask, w).sin().cos(), w);
  }
  Tensor w = register_parameter("w", at::randn({4, 4}));
};

class LayerTest : public ::testing::Test {
 protected:
  static module::Stack Build() {
    module::Layers layers;
    for (int i = 0; i < 6; ++i) {
      layers.Add("h." + std::to_string(i), [] { return std::make_shared<Block>(); },
                 {.reads = {"mask"}});
    }
    return *module::Stack::Create(layers.Tie("h.0.w", "h.5.w"));
  }

  Values Input() const { return {.positional = {x_ * 1}, .named = {{"mask", mask_}}}; }

  Values Layer(int i, Mode mode, Values values) const {
    return RunLayer(
        mode, [this, i](Values in) { return stack_.ForwardLayer(i, std::move(in), 7); },
        std::move(values), stack_.layers().name(i));
  }

  Tensor Forward(const std::vector<Mode>& modes) const {
    Values values = Input();
    for (int i = 0; i < std::ssize(modes); ++i) values = Layer(i, modes[i], std::move(values));
    return values.positional[0].sum();
  }

  int64_t Bytes(const std::vector<Mode>& modes) const {
    SavedBytesCounter counter;
    counter.Exclude(mask_);
    Forward(modes);
    return counter.bytes();
  }

  module::Stack stack_ = Build();
  Tensor x_ = at::randn({8, 4}).requires_grad_();
  Tensor mask_ = at::rand({4});
};

TEST_F(LayerTest, EveryModeGivesTheSameBitsAndFindsTheSinks) {
  const Tensor w = stack_.parameters()["h.0.w"];
  const module::GradientSink sink(w);
  std::vector<Tensor> gradients;
  for (const Mode mode : kModes) {
    w.mutable_grad().reset();
    sinks_found = 0;
    Forward(std::vector(6, mode)).backward();
    EXPECT_EQ(sinks_found, 4) << "twice in each of the tied layers";
    gradients.push_back(w.grad().clone());
    EXPECT_TRUE(at::equal(gradients.back(), gradients.front()));
  }
}

TEST_F(LayerTest, NoModeRepeatsTheLastProductAndSelectiveRepeatsNone) {
  for (const Mode mode : kModes) {
    const Tensor loss = Forward({mode});
    products = 0;
    loss.backward();
    EXPECT_EQ(products, mode == Mode::kFull ? 1 : 0) << ToString(mode);
  }
}

TEST_F(LayerTest, CountsWhatEachModeHolds) {
  EXPECT_EQ(Bytes({Mode::kNone}), 4 * kRow);  // The inputs of two products, a sine and a cosine.
  EXPECT_EQ(Bytes({Mode::kSelective}), 2 * kRow);  // The input and the first product.
  EXPECT_EQ(Bytes({Mode::kFull}), kRow);
}

TEST_F(LayerTest, MeasuredBytesStayWithinEveryBudget) {
  LayerCosts costs{.selective = {.seconds = 1}, .full = {.seconds = 3}};
  for (const Mode mode : kModes) costs[mode].bytes = Bytes({mode});
  const std::vector layers(6, costs);
  for (int64_t budget = *LeastBudget(layers); budget <= 24 * kRow; budget += kRow) {
    ASSERT_OK_AND_ASSIGN(const Plan plan, PlanRecomputation(layers, budget));
    const int64_t transient = plan.seconds > 0 ? costs.none.bytes : 0;
    EXPECT_EQ(Bytes(plan.modes) + transient, plan.peak_bytes);
    EXPECT_LE(plan.peak_bytes, budget);
  }
}

TEST_F(LayerTest, ErrorsNameTheLayer) {
  const Tensor loss = Forward({Mode::kNone, Mode::kFull});
  {
    const at::NoGradGuard no_grad;
    stack_.parameters()["h.1.w"].add_(1);
  }
  EXPECT_THAT([&] { loss.backward(); },
              ::testing::ThrowsMessage<std::exception>(::testing::HasSubstr("layer 'h.1'")));
}

TEST(Selective, KeepsProductsAndAttentionOrWhatThePredicateSays) {
  const Tensor x = at::randn({1, 1, 8, 4}).requires_grad_(), w = at::randn({4, 4}).requires_grad_();
  const auto bytes = [&](const RecomputeOptions& options) {
    const SavedBytesCounter counter;
    RecomputeWith(
        options,
        [w](Tensor x) {
          x = x.matmul(w).exp();
          return at::scaled_dot_product_attention(x, x, x).sin();
        },
        x);
    return counter.bytes();
  };
  const int64_t log_sum_exp = 8 * sizeof(float);
  EXPECT_EQ(bytes({.mode = Mode::kSelective}), 2 * kRow + log_sum_exp);
  EXPECT_EQ(bytes({.mode = Mode::kSelective, .keep = [](auto op) { return op == "aten::exp"; }}),
            kRow);
}

}  // namespace
}  // namespace baton::checkpoint
