#include "baton/module/stack.h"

#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "baton/base/testing/testing.h"

namespace baton::module {
namespace {

using ::baton::testing::Fails;
using ::testing::ElementsAre;

Layers TiedModel() {
  Layers layers;
  layers.Add("embed", [] { return torch::nn::Embedding(7, 4); });
  layers.Add("h.0", [] { return torch::nn::Linear(4, 4); });
  layers.Add("h.1", [] { return torch::nn::Linear(4, 4); });
  layers.Add("head", [] { return torch::nn::Linear(torch::nn::LinearOptions(4, 7).bias(false)); });
  layers.Tie("embed.weight", "head.weight");
  return layers;
}

TEST(StackTest, WeightsDependOnTheSeedAndTheNameAlone) {
  ASSERT_OK_AND_ASSIGN(const Stack whole, Stack::Create(TiedModel(), {.seed = 3}));
  ASSERT_OK_AND_ASSIGN(const Stack part, Stack::Create(TiedModel(), {.seed = 3, .only = {{2, 3}}}));
  ASSERT_OK_AND_ASSIGN(const Stack other, Stack::Create(TiedModel(), {.seed = 4}));

  EXPECT_THAT(part.parameters().keys(), ElementsAre("h.1.weight", "h.1.bias", "embed.weight"));
  for (const auto& item : part.parameters()) {
    EXPECT_TRUE(item->equal(whole.parameters()[item.key()])) << item.key();
    EXPECT_FALSE(item->equal(other.parameters()[item.key()])) << item.key();
  }
  EXPECT_FALSE(whole.parameters()["h.0.weight"].equal(whole.parameters()["h.1.weight"]));
  EXPECT_EQ(part.module(0), nullptr);
}

TEST(StackTest, AnOptionalReadMayBeAbsent) {
  struct Masked : torch::nn::Module {
    static at::Tensor forward(const at::Tensor& x, const at::Tensor& mask) {
      return mask.defined() ? x * mask : x;
    }
  };
  const auto make = [] { return std::make_shared<Masked>(); };
  const LayerOptions reads_mask = {.reads = {"mask"}, .optional = {"mask"}};
  Layers layers;
  layers.Add("masked", make, reads_mask);
  layers.AddFunction(
      "count",
      [](Values& values) {
        values.positional[0] = values.positional[0].add(std::ssize(values.named));
      },
      reads_mask);
  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(layers));
  const at::Tensor x = at::full({}, 3.0);
  EXPECT_EQ(stack.Forward({{x}, {}}).positional[0].item<float>(), 3);
  EXPECT_EQ(stack.Forward({{x}, {{"mask", x}}}).positional[0].item<float>(), 10);
  EXPECT_THAT(layers.Add("typo", make, {.optional = {"mask"}}).Validate(),
              Fails("not in its reads"));
}

TEST(StackTest, ATiedParameterGetsBothGradients) {
  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(TiedModel()));
  const at::Tensor tokens = at::arange(5, at::kLong);
  stack.Forward({.positional = {tokens}}).positional[0].square().sum().backward();

  const NamedTensors& p = stack.parameters();
  const at::Tensor weight = p["embed.weight"].detach().clone().requires_grad_();
  at::Tensor x = at::embedding(weight, tokens);
  x = at::linear(at::linear(x, p["h.0.weight"], p["h.0.bias"]), p["h.1.weight"], p["h.1.bias"]);
  at::linear(x, weight).square().sum().backward();
  EXPECT_TRUE(p["embed.weight"].grad().allclose(weight.grad()));
}

TEST(StackTest, RandomDrawsDependOnTheSeedAndTheLayer) {
  Layers layers;
  layers.Add("a", [] { return torch::nn::Dropout(0.5); });
  layers.Add("b", [] { return torch::nn::Dropout(0.5); });
  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(layers));
  const auto draw = [&](int layer, uint64_t seed) {
    return stack.ForwardLayer(layer, {.positional = {at::ones(99)}}, seed).positional[0];
  };
  EXPECT_TRUE(draw(0, 1).equal(draw(0, 1)));
  EXPECT_FALSE(draw(0, 1).equal(draw(0, 2)));
  EXPECT_FALSE(draw(0, 1).equal(draw(1, 1)));
}

TEST(StackTest, AdaptingSeesEveryModuleThatIsMade) {
  Layers layers = TiedModel();
  layers.Adapt([](const std::string& layer, torch::nn::Module& module) {
    for (const at::Tensor& parameter : module.parameters()) parameter.requires_grad_(false);
    if (layer == "h.1") module.register_parameter("extra", at::ones(2));
  });
  // The last layer alone, whose tied weight comes from the first layer's factory.
  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(layers, {.only = {{2, 3}}}));
  EXPECT_TRUE(stack.parameters().contains("h.1.extra"));
  for (const auto& item : stack.parameters()) {
    EXPECT_EQ(item->requires_grad(), item.key() == "h.1.extra") << item.key();
  }
}

TEST(StackTest, MistakesAreNamed) {
  const auto linear = [] { return torch::nn::Linear(4, 4); };
  EXPECT_THAT(Stack::Create({}), Fails("no layers"));
  EXPECT_THAT(Stack::Create(TiedModel().Add("h.0", linear)), Fails("two layers are named 'h.0'"));
  EXPECT_THAT(Stack::Create(TiedModel().Tie("x.weight", "h.0.weight")), Fails("'x.weight'"));
  EXPECT_THAT(Stack::Create(TiedModel().Tie("h.0.weight", "h.1.wait")), Fails("h.1.weight"));
  EXPECT_THAT(Stack::Create(TiedModel().Tie("h.0.weight", "h.1.bias")), Fails("[4, 4]"));
  EXPECT_THAT(Stack::Create(TiedModel().Add("bad", [] { return torch::nn::Linear(-1, 4); })),
              Fails("layer 'bad'"));
}

}  // namespace
}  // namespace baton::module
