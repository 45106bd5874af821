#include "baton/module/layers.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/base/testing/testing.h"
#include "baton/module/context.h"
#include "baton/module/sequential.h"
#include "baton/module/stack.h"

namespace baton::module {
namespace {

namespace nn = torch::nn;
using at::Tensor;
using ::baton::testing::Fails;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Key;
using Pair = std::tuple<Tensor, Tensor>;

struct Twice : nn::Module {
  Tensor forward(const Tensor& x) { return 2 * x; }
};
struct Minus : nn::Module {
  Tensor forward(const Tensor& x, const Tensor& y) { return x - y; }
};
struct MaybeMinus : nn::Module {
  Tensor forward(const Tensor& x, const Tensor& y = {}) { return y.defined() ? x - y : x; }
};
struct WithSquare : nn::Module {
  Pair forward(const Tensor& x) { return {x, x * x}; }
};
struct PairMinus : nn::Module {
  Tensor forward(Pair pair) { return std::get<0>(pair) - std::get<1>(pair); }
};
struct Count : nn::Module {
  int64_t forward(const Tensor& x) { return x.numel(); }
};

template <typename M>
std::shared_ptr<M> Make() {
  return std::make_shared<M>();
}

Tensor Number(double value) { return at::full({}, value, at::kFloat); }

std::vector<float> Numbers(const Values& values) {
  std::vector<float> numbers;
  numbers.reserve(values.positional.size());
  for (const Tensor& tensor : values.positional) numbers.push_back(tensor.item<float>());
  return numbers;
}

Values Forward(const Layers& layers, Values values) {
  return Stack::Create(layers).value().Forward(std::move(values));
}

absl::Status Error(const Layers& layers, const Values& values) {
  return base::Catching([&] { Forward(layers, values); });
}

TEST(LayersTest, ALayerTakesAsManyLeadingValuesAsItAccepts) {
  const Values three{.positional = {Number(7), Number(2), Number(1)}};
  EXPECT_THAT(Numbers(Forward(Layers().Add("a", Make<Twice>), three)), ElementsAre(14, 2, 1));
  EXPECT_THAT(Numbers(Forward(Layers().Add("a", Make<Minus>), three)), ElementsAre(5, 1));
  EXPECT_THAT(Numbers(Forward(Layers().Add("a", Make<WithSquare>), three)),
              ElementsAre(7, 49, 2, 1));
  const Layers optional = Layers().Add("a", Make<MaybeMinus>);
  EXPECT_THAT(Numbers(Forward(optional, three)), ElementsAre(5, 1));
  EXPECT_THAT(Numbers(Forward(optional, {.positional = {Number(7)}})), ElementsAre(7));
  const auto nested = [] { return nn::Sequential(Minus(), Twice()); };
  EXPECT_THAT(Numbers(Forward(Layers().Add("a", nested), three)), ElementsAre(10, 1));
}

TEST(LayersTest, ANamedValueSkipsLayersWithItsGradient) {
  Layers layers;
  layers.Add("down", Make<WithSquare>, {.writes = {"skip"}}).Add("middle", Make<Twice>);
  layers.Add("up", Make<Minus>, {.reads = {"skip"}});
  const Tensor x = Number(3).requires_grad_();
  const Values out = Forward(layers, {{x}, {{"target", Number(0)}}});
  EXPECT_THAT(Numbers(out), ElementsAre(2 * 3 - 9));
  out.positional[0].backward();
  EXPECT_EQ(x.grad().item<float>(), 2 - 2 * 3);
  EXPECT_THAT(out.named, ElementsAre(Key("target")));
  EXPECT_THAT(Forward(layers.Keep("skip"), {.positional = {x}}).named, ElementsAre(Key("skip")));
}

TEST(LayersTest, AuxiliaryLossesAreSummed) {
  Layers layers;
  layers.Add("a", Make<WithSquare>, {.writes = {kAuxiliaryLoss}}).Add("b", Make<Twice>);
  layers.Add("c", Make<WithSquare>, {.writes = {kAuxiliaryLoss}});
  const Tensor x = Number(3).requires_grad_();
  const Tensor sum = Forward(layers, {.positional = {x}}).named.at(kAuxiliaryLoss);
  sum.backward();
  EXPECT_EQ(sum.item<float>(), 9 + 36);
  EXPECT_EQ(x.grad().item<float>(), 10 * 3);

  layers.AddFunction("scale",
                     [](Values& v) { v.named[kAuxiliaryLoss] = v.named[kAuxiliaryLoss] / 5; },
                     {.reads = {kAuxiliaryLoss}, .writes = {kAuxiliaryLoss}});
  EXPECT_EQ(Forward(layers, {.positional = {x}}).named.at(kAuxiliaryLoss).item<float>(), 9);
  EXPECT_THAT(Error(layers, {.positional = {at::ones(2)}}),
              Fails("layer 'a': its 'auxiliary_loss' is not a scalar"));
}

TEST(LayersTest, FunctionsStandBeforeBetweenAndAfter) {
  Layers layers;
  layers.AddFunction("one", [](Values& v) { v.named["one"] = Number(1); }, {.writes = {"one"}});
  layers.Add("a", Make<Minus>, {.reads = {"one"}});
  layers.AddFunction("fork", [](Values& v) { v.positional.push_back(v.named["one"] * 4); },
                     {.reads = {"one"}});
  layers.Add("b", Make<Minus>);
  layers.AddFunction("negate", [](Values& v) { v.positional[0] = -v.positional[0]; });
  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(layers));
  EXPECT_EQ(layers.size(), 2);
  const Values middle = stack.ForwardLayer(0, {.positional = {Number(10)}});
  EXPECT_THAT(Numbers(middle), ElementsAre(9, 4));
  EXPECT_TRUE(middle.named.empty());
  EXPECT_THAT(Numbers(stack.ForwardLayer(1, middle)), ElementsAre(-5));
}

TEST(LayersTest, SplitsNeverLeaveAStageEmpty) {
  Layers layers;
  layers.Split().Add("a", Make<Twice>).Split().Split().AddFunction("f", [](Values&) {});
  layers.Add("b", Make<Twice>).Add("c", Make<Twice>).Split().Add("d", Make<Twice>).Split();
  EXPECT_THAT(layers.splits(), ElementsAre(1, 3));
}

TEST(LayersTest, TheLongestNameOwnsAParameter) {
  Layers layers;
  layers.Add("h", Make<Twice>).Add("h.1", Make<Twice>);
  EXPECT_EQ(layers.LayerOf("h.1.w"), 1);
  EXPECT_EQ(layers.LayerOf("h.10.w"), 0);
  EXPECT_EQ(layers.LayerOf("h"), -1);
  EXPECT_EQ(layers.Add("", Make<Twice>).LayerOf("h"), 2);
}

// Dropping values early must not change what any reader gets, and must leave no dead value.
TEST(LayersTest, RandomListsEqualARunThatDropsNothing) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Layers layers;
    float x = 1;
    std::map<std::string, float> named = {{"a", 2}, {"b", 3}};
    std::map<std::string, bool> written;
    std::map<std::string, bool> unread;
    for (int i = 0; i < 6; ++i) {
      const std::string name = random() % 2 == 0 ? "a" : "b";
      if (random() % 2 == 0) {
        layers.Add(absl::StrCat(i), Make<Minus>, {.reads = {name}});
        x -= named[name];
        unread[name] = false;
      } else {
        layers.Add(absl::StrCat(i), Make<WithSquare>, {.writes = {name}});
        named[name] = x * x;
        written[name] = unread[name] = true;
      }
    }
    const Values out = Forward(layers, {{Number(1)}, {{"a", Number(2)}, {"b", Number(3)}}});
    EXPECT_THAT(Numbers(out), ElementsAre(x));
    for (const auto& [name, value] : named) {
      ASSERT_EQ(out.named.contains(name), !written[name] || unread[name]) << trial;
      if (out.named.contains(name)) {
        EXPECT_EQ(out.named.at(name).item<float>(), value);
      }
    }
  }
}

TEST(LayersTest, BadValuesNameTheLayer) {
  const Values one{{Number(1)}, {{"mask", Number(1)}}};
  EXPECT_THAT(Error(Layers().Add("a", Make<Minus>), one),
              Fails("layer 'a': it takes 2 positional values, but got 1"));
  EXPECT_THAT(Error(Layers().Add("a", Make<Minus>, {.reads = {"task"}}), one),
              Fails("layer 'a': the named value 'task' is missing (present: mask)"));
  EXPECT_THAT(Error(Layers().Add("a", Make<Twice>, {.reads = {"mask", "mask"}}), one),
              Fails("layer 'a': its forward cannot be called with 2"));
  EXPECT_THAT(Error(Layers().Add("a", Make<Twice>, {.writes = {"p", "q"}}), one),
              Fails("layer 'a': it writes 2 named values, but returned 1"));
  EXPECT_THAT(Layers().Add("a", Make<WithSquare>, {.writes = {"p", "p"}}).Validate(),
              Fails("layer 'a' writes 'p' twice"));
  const auto set = [](Values& v) { v.named["p"] = Number(1); };
  EXPECT_THAT(Error(Layers().Add("a", Make<Twice>).AddFunction("f", set), one),
              Fails("layer 'f': it set 'p'"));
  EXPECT_THAT(
      Error(Layers().Add("a", Make<Twice>).AddFunction("f", set, {.writes = {"p", "q"}}), one),
      AllOf(Fails("layer 'f'"), Fails("'q' is missing")));
}

TEST(LayersTest, ABrokenTieIsAnError) {
  const auto linear = [] { return nn::Linear(2, 2); };
  const Layers layers = Layers().Add("a", linear).Add("b", linear).Tie("a.weight", "b.weight");
  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(layers));
  for (const int layer : {0, 1}) stack.module(layer)->to(at::kDouble);
  EXPECT_THAT(base::Catching([&] { stack.Forward({.positional = {at::ones({2}, at::kDouble)}}); }),
              Fails("the tie of 'a.weight' was broken"));
}

TEST(SequentialTest, KeepsNamesWeightsAndGradients) {
  const nn::Linear shared(3, 3);
  nn::Sequential model(
      {{"in", shared}, {"relu", nn::ReLU()}, {"again", shared}, {"out", nn::Linear(3, 2)}});
  const Tensor x = at::randn({5, 3});
  const Tensor expected = model->forward(x);
  const Tensor gradient = torch::autograd::grad({expected.sum()}, {shared->weight})[0];

  ASSERT_OK_AND_ASSIGN(const Stack stack, Stack::Create(FromSequential(model), {.seed = 9}));
  EXPECT_THAT(stack.parameters().keys(),
              ElementsAre("in.weight", "in.bias", "out.weight", "out.bias"));
  const Values out = stack.Forward({.positional = {x, Number(1)}});
  ASSERT_EQ(out.positional.size(), 2);
  EXPECT_TRUE(out.positional[0].equal(expected));
  out.positional[0].sum().backward();
  EXPECT_TRUE(shared->weight.grad().equal(gradient));

  ASSERT_OK_AND_ASSIGN(const Stack part, Stack::Create(FromSequential(model), {.only = {{2}}}));
  EXPECT_TRUE(part.parameters()["in.weight"].is_same(shared->weight));
}

TEST(SequentialTest, ModulesMayTakeSeveralTensorsOrATuple) {
  nn::Sequential model(Minus{}, WithSquare{}, PairMinus{});
  EXPECT_THAT(Numbers(Forward(FromSequential(model), {.positional = {Number(5), Number(2)}})),
              ElementsAre(3 - 9));
  EXPECT_THAT(Error(FromSequential(model), {.positional = {Number(5)}}),
              Fails("layer '0': it takes 2"));
  EXPECT_THAT(Error(FromSequential(nn::Sequential(Count())), {.positional = {Number(5)}}),
              Fails("layer '0': it returned a long"));
  // An LSTM's second argument is no tensor, and has a default.
  EXPECT_EQ(
      Forward(FromSequential(nn::Sequential(nn::LSTM(2, 3))), {.positional = {at::ones({4, 1, 2})}})
          .positional.size(),
      3);
}

TEST(SequentialTest, ProfilingLeavesTheModelAlone) {
  const nn::BatchNorm1d norm(2);
  const ProfilingScope profiling;
  Forward(FromSequential(nn::Sequential(Twice(), norm)), {.positional = {at::randn({4, 2})}});
  EXPECT_EQ(norm->num_batches_tracked.item<int64_t>(), 0);
}

}  // namespace
}  // namespace baton::module
