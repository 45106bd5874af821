#include "baton/module/hooks.h"

#include <ATen/record_function.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/serialize.h>

#include <sstream>

#include "baton/base/errors.h"
#include "baton/base/testing/testing.h"
#include "baton/base/trace.h"
#include "baton/module/hooked.h"
#include "baton/module/name_scope.h"
#include "baton/module/stack.h"
#include "baton/module/wrapper.h"

namespace baton::module {
namespace {

namespace nn = torch::nn;
using at::Tensor;
using ::baton::testing::Fails;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Block : nn::Cloneable<Block> {
  Block() { reset(); }
  void reset() override {
    fc = register_module("fc", WithHooks("fc", nn::Linear(2, 2)));
    count = register_buffer("count", at::zeros({}));
  }
  Tensor forward(const Tensor& x, double scale = 1) { return fc->forward(x) * scale; }

  std::shared_ptr<Hooked<nn::LinearImpl>> fc;
  Tensor count;
};

struct Fork : nn::Module {
  std::tuple<Tensor, int> forward(const Tensor& x, const std::optional<Tensor>& y, int& calls) {
    return {x + y.value_or(x), ++calls};
  }
};

Stack TwoBlocks() {
  Layers layers;
  for (const char* name : {"h.0", "h.1"})
    layers.Add(name, [] { return std::make_shared<Block>(); });
  return Stack::Create(layers).value();
}

Hook Log(std::vector<std::string>& log, const std::string& what) {
  return [&log, what](const std::string& layer, Values&) { log.push_back(what + layer); };
}

void Negate(const std::string& /*layer*/, Values& values) {
  values.positional[0] = -values.positional[0];
}

TEST(HooksTest, RunInOrderUntilRemoved) {
  const Stack stack = TwoBlocks();
  std::vector<std::string> log;
  HookHandle one = stack.hooks().Before("h.1", Log(log, "only "));
  {
    const HookHandle after = stack.hooks().After(Log(log, "after "));
    const HookHandle before = stack.hooks().Before(Log(log, "before "));
    stack.Forward({.positional = {at::ones(2)}});
  }
  EXPECT_THAT(log, ElementsAre("before h.0", "after h.0", "only h.1", "before h.1", "after h.1"));
  one.Remove();
  one.Remove();
  EXPECT_TRUE(stack.hooks().empty());
  stack.hooks().After("h.0", Log(log, "kept ")).Release();
  log.clear();
  stack.Forward({.positional = {at::ones(2)}});
  EXPECT_THAT(log, ElementsAre("kept h.0"));
}

TEST(HooksTest, AHookMayRemoveItselfAndAHandleMayOutliveTheModel) {
  HookHandle once;
  HookHandle left;
  int calls = 0;
  const Stack stack = TwoBlocks();
  once = stack.hooks().Before([&](const std::string&, Values&) {
    once.Remove();
    ++calls;
  });
  left = stack.hooks().After(Negate);
  stack.Forward({.positional = {at::ones(2)}});
  EXPECT_EQ(calls, 1);
}

TEST(HooksTest, AHookThatDrawsDoesNotChangeTheMask) {
  ASSERT_OK_AND_ASSIGN(const Stack stack,
                       Stack::Create(Layers().Add("a", [] { return nn::Dropout(); })));
  const Tensor plain = stack.Forward({.positional = {at::ones(99)}}, 1).positional[0];
  const HookHandle draw = stack.hooks().Before([](const std::string&, Values&) { at::rand(3); });
  const HookHandle negate = stack.hooks().After(Negate);
  EXPECT_TRUE(stack.Forward({.positional = {at::ones(99)}}, 1).positional[0].equal(-plain));
}

TEST(HooksTest, MistakesAreNamed) {
  const Stack stack = TwoBlocks();
  EXPECT_THAT(base::Catching([&] { stack.hooks().After("h1", Negate).Release(); }),
              Fails("no layer 'h1' to hook; the nearest is 'h.1'"));
  const HookHandle skip = stack.hooks().Around([](const std::string&, auto) {});
  EXPECT_THAT(base::Catching([&] { stack.Forward({.positional = {at::ones(2)}}); }),
              Fails("'h.0' ran it 0 times"));
  const auto relu = WithHooks("relu", nn::ReLU());
  const HookHandle clear = relu->hooks().Before([](const std::string&, Values& v) { v = {}; });
  EXPECT_THAT(base::Catching([&] { relu->forward(at::ones(1)); }), Fails("'relu' left 0 values"));
}

TEST(HookedTest, HooksReplaceTensorsAmongOtherArguments) {
  const auto fork = WithHooks("fork", std::make_shared<Fork>());
  const HookHandle before = fork->hooks().Before([](const std::string&, Values& values) {
    ASSERT_EQ(values.positional.size(), 2);
    values.positional[1] = values.positional[1] * 10;
  });
  const HookHandle after = fork->hooks().After(Negate);
  int calls = 0;
  EXPECT_EQ(std::get<0>(fork->forward(at::ones(1), at::ones(1), calls)).item<float>(), -11);
  EXPECT_EQ(calls, 1);
}

TEST(HookedTest, OnlyTheModuleChangesTheCallersArguments) {
  struct Caching : nn::Module {
    void forward(Tensor& x, std::vector<Tensor>& cache) { cache.push_back(x); }
  };
  const auto caching = WithHooks("caching", std::make_shared<Caching>());
  const HookHandle before = caching->hooks().Before(Negate);
  Tensor x = at::ones(1);
  std::vector<Tensor> cache;
  caching->forward(x, cache);
  EXPECT_EQ(x.item<float>(), 1);
  ASSERT_EQ(cache.size(), 1);
  EXPECT_EQ(cache[0].item<float>(), -1);
}

TEST(HookedTest, EachModuleOfASequentialIsHooked) {
  const nn::Linear linear(2, 2);
  nn::Sequential plain({{"fc", linear}, {"relu", nn::ReLU()}});
  const auto hooked = WithLayerHooks(plain);
  const Tensor x = at::randn({8, 2});
  EXPECT_TRUE(hooked->forward(x).equal(plain->forward(x)));
  std::vector<std::string> log;
  const HookHandle all = hooked->hooks().After(Log(log, ""));
  const HookHandle first = hooked->hooks().Before("fc", Negate);
  const HookHandle second = hooked->hooks().Before("relu", Negate);
  EXPECT_TRUE(hooked->forward(x).equal((-linear.ptr()->forward(-x)).relu()));
  EXPECT_THAT(log, ElementsAre("fc", "relu"));
  EXPECT_THAT(hooked->named_parameters().keys(), ElementsAre("fc.weight", "fc.bias"));
}

TEST(WrapperTest, NamesAndSavedStateNeverShowIt) {
  const auto block = std::make_shared<Block>();
  const auto twice = WithHooks("outer", WithHooks("inner", block));
  nn::Module parent;
  parent.register_module("block", twice);
  EXPECT_THAT(parent.named_parameters().keys(), ElementsAre("block.fc.weight", "block.fc.bias"));
  EXPECT_THAT(parent.named_buffers().keys(), ElementsAre("block.count"));
  EXPECT_TRUE(IsWrapped(*twice));
  EXPECT_FALSE(IsWrapped(*block));
  EXPECT_EQ(&Unwrap(*twice), block.get());
  EXPECT_EQ(c10::str(*block->fc), c10::str(*block->fc->inner()));

  const nn::Linear linear(2, 2);
  const nn::Sequential wrapped(WithHooks("fc", linear));
  nn::Sequential plain(nn::Linear(2, 2));
  std::stringstream file;
  torch::save(wrapped, file);
  torch::load(plain, file);
  EXPECT_TRUE(plain->named_parameters()["0.weight"].equal(linear->weight));
}

TEST(WrapperTest, CallsReachTheInnerModule) {
  const auto block = std::make_shared<Block>();
  const auto wrapped = WithHooks("block", block);
  nn::Module parent;
  parent.register_module("block", wrapped);
  parent.eval();
  parent.to(at::kDouble);
  EXPECT_FALSE(block->is_training() || wrapped->is_training() || block->fc->inner()->is_training());
  const Tensor x = at::ones(2, at::kDouble);
  const HookHandle handle = wrapped->hooks().After(Negate);
  EXPECT_TRUE(wrapped->forward(x).equal(-block->forward(x)));
  EXPECT_TRUE(wrapped->forward(x, 3).equal(-block->forward(x, 3)));

  block->register_buffer("late", at::ones(1));
  wrapped->Refresh();
  EXPECT_TRUE(parent.named_buffers().contains("block.late"));
}

TEST(WrapperTest, ACloneKeepsIt) {
  const auto block = std::make_shared<Block>();
  const HookHandle handle = block->fc->hooks().After(Negate);
  const auto clone = std::dynamic_pointer_cast<Hooked<Block>>(WithHooks("block", block)->clone());
  ASSERT_NE(clone, nullptr);
  const Tensor x = at::randn(2);
  const Tensor expected = block->forward(x);
  EXPECT_TRUE(clone->forward(x).equal(expected));

  // What the clone has registered is what it computes with, and is its own.
  for (const Tensor& parameter : clone->parameters()) parameter.detach().zero_();
  EXPECT_TRUE(clone->forward(x).equal(at::zeros(2)));
  EXPECT_TRUE(block->forward(x).equal(expected));
}

std::vector<std::string>& Recorded() {
  static std::vector<std::string> names;
  return names;
}

TEST(NameScopeTest, NestedNamesReachTheProfilerTheTraceAndErrors) {
  const Stack stack = TwoBlocks();
  const HookHandle outer = AddNameScopes(stack.hooks());
  const HookHandle inner = AddNameScopes(stack.module(0)->as<Block>()->fc->hooks());
  const auto callback = at::addThreadLocalCallback(
      at::RecordFunctionCallback([](const at::RecordFunction& function)
                                     -> std::unique_ptr<at::ObserverContext> {
        Recorded().emplace_back(function.name());
        return nullptr;
      }).scopes({at::RecordScope::USER_SCOPE}));
  base::StartTracing();
  stack.Forward({.positional = {at::ones(2)}});
  EXPECT_THAT(base::StopTracing(0), HasSubstr("\"h.0.fc\""));
  at::removeCallback(callback);
  EXPECT_THAT(Recorded(), ElementsAre("h.0", "h.0.fc", "h.1"));

  EXPECT_THAT(base::Catching([&] { stack.Forward({.positional = {at::ones(3)}}); }),
              Fails("layer 'h.0': in 'h.0.fc': "));
  EXPECT_EQ(CurrentNameScope(), "");
  EXPECT_EQ(InNameScope("a", [] { return InNameScope("b", CurrentNameScope); }), "a.b");
}

}  // namespace
}  // namespace baton::module
