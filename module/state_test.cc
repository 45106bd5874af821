#include "baton/module/state.h"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "baton/base/testing/testing.h"
#include "baton/module/context.h"
#include "baton/module/guard_stack.h"
#include "baton/module/hooked.h"
#include "baton/module/stack.h"
#include "baton/module/state_guard.h"
#include "baton/module/weak_tensor_map.h"

namespace baton::module {
namespace {

namespace nn = torch::nn;
using at::Tensor;
using ::baton::testing::Fails;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Pair;

struct Net : nn::Module {
  Tensor forward(const Tensor& x) {
    mean.copy_(x.detach().mean(0));
    return norm(fc->forward(x));
  }

  Tensor mean = register_buffer("mean", at::zeros(2));
  std::shared_ptr<Hooked<nn::LinearImpl>> fc =
      register_module("fc", WithHooks("fc", nn::Linear(2, 2)));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(2));
};

Stack TwoNets(std::optional<std::vector<int>> only = std::nullopt) {
  Layers layers;
  for (const char* name : {"a", "b"}) layers.Add(name, [] { return std::make_shared<Net>(); });
  return Stack::Create(layers.Tie("a.fc.weight", "b.fc.weight"), {.only = std::move(only)}).value();
}

TEST(StateTest, TheVisitorAgreesWithLibTorch) {
  const Net net;
  std::vector<std::string> paths[2];
  VisitState(net, [&](const StateEntry& entry) { paths[entry.is_buffer].push_back(entry.path); });
  EXPECT_EQ(paths[0], net.named_parameters().keys());
  EXPECT_EQ(paths[1], net.named_buffers().keys());
}

TEST(StateTest, LookupGivesTheOwnerOrSaysWhatWasMeant) {
  const Net net;
  ASSERT_OK_AND_ASSIGN(const StateEntry found, FindParameter(net, "fc.bias"));
  EXPECT_TRUE(found.tensor.is_same(net.fc->inner()->bias));
  EXPECT_EQ(found.owner, net.fc->inner().get());
  EXPECT_EQ(found.name, "bias");
  const Stack stack = TwoNets();
  EXPECT_OK(FindBuffer(stack, "b.norm.running_var"));
  EXPECT_THAT(FindParameter(stack, "b.fc.wieght"), Fails("the nearest is 'b.fc.weight'"));
  EXPECT_THAT(FindParameter(stack, "a.mean"), Fails("is a buffer, not a parameter"));
  EXPECT_THAT(FindBuffer(net, "fc.bias"), Fails("is a parameter, not a buffer"));
  EXPECT_THAT(FindBuffer(nn::Module(), ""), Fails("no buffer ''"));
}

TEST(StateTest, OptimizerGroupsFollowTies) {
  const Stack stack = TwoNets({{1}});
  const NamedTensors& p = stack.parameters();
  using Group = torch::optim::OptimizerParamGroup;
  const torch::optim::SGD sgd({Group({p["b.fc.bias"]}), Group({p["a.fc.weight"]})}, 0.1);
  EXPECT_THAT(OptimizerGroups(stack, sgd),
              ElementsAre(Pair("a.fc.weight", 1), Pair("b.fc.bias", 0), Pair("b.fc.weight", 1)));
}

TEST(StateGuardTest, TrainingInPlacePasses) {
  const Stack stack = TwoNets();
  torch::optim::SGD sgd(stack.parameters().values(), 0.1);
  std::optional<NamedTensors> held = stack.buffers();
  const StateGuard guard(stack);
  held.reset();
  stack.Forward({.positional = {at::randn({4, 2})}}).positional[0].sum().backward();
  sgd.step();
  EXPECT_OK(guard.Check());
}

absl::Status After(const std::function<void(Net&)>& change, const StateGuardOptions& options = {}) {
  Net net;
  const StateGuard guard(net, options);
  change(net);
  return guard.Check();
}

TEST(StateGuardTest, CatchesEachWayToReplaceATensor) {
  EXPECT_THAT(After([](Net& n) { n.mean = n.mean + 1; }),
              AllOf(Fails("buffer 'mean' was reassigned with ="), Fails("copy_")));
  EXPECT_THAT(After([](Net& n) { n.fc->inner()->bias = at::ones(2); }),
              Fails("parameter 'fc.bias' was reassigned with ="));
  EXPECT_THAT(After([](Net& n) { n.mean.set_(at::ones(2)); }), Fails("'mean' was reassigned"));
  // The allocator is likely to hand the first address out again.
  EXPECT_THAT(After([](Net& n) {
                n.mean.set_data(at::ones(2));
                n.mean.set_data(at::ones(2));
              }),
              Fails("'mean' was reassigned"));
  EXPECT_THAT(After([](Net& n) { n.mean.resize_(1); }),
              Fails("'mean' changed from float[2] to float[1]"));
  EXPECT_THAT(After([](Net& n) { n.to(at::kDouble); }), Fails("to double[2, 2]"));
  EXPECT_THAT(After([](Net& n) { n.unregister_module("fc"); }), Fails("'fc.weight' was removed"));
  EXPECT_THAT(After([](Net& n) { n.replace_module("fc", nn::Linear(2, 2)); }),
              Fails("'fc.weight' was reassigned"));

  const Stack stack = TwoNets();
  const StateGuard guard(stack);
  stack.module(1)->as<Net>()->mean = at::ones(2);
  EXPECT_THAT(guard.Check(), Fails("buffer 'b.mean' was reassigned"));
}

TEST(StateGuardTest, ExemptionsCoverWhatIsBelowThem) {
  const auto norm = [](Net& n) { n.norm->running_mean.set_data(at::ones(2)); };
  EXPECT_OK(After(norm));
  EXPECT_THAT(After(norm, {.exempt_if = nullptr}), Fails("'norm.running_mean'"));
  const auto gain = [](Net& n) { n.norm->weight.set_data(at::ones(2)); };
  EXPECT_OK(After(gain));
  EXPECT_OK(After(norm, {.exempt_only_buffers = true}));
  EXPECT_THAT(After(gain, {.exempt_only_buffers = true}), Fails("'norm.weight'"));
  const auto remove = [](Net& n) { n.unregister_module("fc"); };
  EXPECT_OK(After(remove, {.exempt = {"fc"}}));
  EXPECT_THAT(After(remove, {.exempt = {"f", "fc.weight"}}), Fails("'fc.bias'"));

  struct Free : Net, ExemptFromStateGuard {
  } net;
  const StateGuard guard(net);
  net.to(at::kDouble);
  EXPECT_OK(guard.Check());
}

TEST(StateGuardTest, TensorsWithoutAnAddressPass) {
  nn::Module module;
  module.register_buffer("sparse", at::eye(2).to_sparse());
  module.register_buffer("empty", at::zeros(0));
  module.register_buffer("meta", at::empty(2, at::kMeta));
  module.register_buffer("undefined", Tensor());
  EXPECT_OK(StateGuard(module).Check());
}

TEST(WeakTensorMapTest, KeysAreIdentitiesAndAreNotKeptAlive) {
  WeakTensorMap<std::shared_ptr<int>> map;
  const Tensor kept = at::ones(2);
  const auto value = std::make_shared<int>();
  map[kept] = value;
  EXPECT_EQ(*map.Find(Tensor(kept)), value);
  EXPECT_EQ(map.Find(kept.detach()), nullptr);
  for (int i = 0; i < 1000; ++i) {
    bool freed = false;
    {
      const Tensor tensor = at::from_blob(&i, {1}, [&](void*) { freed = true; }, at::kInt);
      ASSERT_EQ(map.Find(tensor), nullptr);
      map[tensor] = value;
    }
    ASSERT_TRUE(freed);
  }
  EXPECT_LT(value.use_count(), 50);
  EXPECT_EQ(map.Prune(), 1);
  EXPECT_TRUE(map.Erase(kept));
  EXPECT_EQ(value.use_count(), 1);
}

TEST(GuardStackTest, LeavesInReverseOrder) {
  std::vector<int> left;
  {
    GuardStack guards;
    for (int i = 0; i < 3; ++i) {
      absl::Cleanup note = [&left, i] { left.push_back(i); };
      guards.Enter<decltype(note)>(std::move(note));
    }
    EXPECT_TRUE(left.empty());
  }
  EXPECT_THAT(left, ElementsAre(2, 1, 0));
}

TEST(ContextTest, ScopesNestAndBelongToTheirThread) {
  const auto outside = [] { EXPECT_FALSE(IsRecomputing() || IsProfiling() || PipelineStage()); };
  {
    const RecomputingScope recomputing;
    const ProfilingScope profiling;
    const StageScope stage(0);
    {
      const RecomputingScope again;
      const StageScope inner(2);
      EXPECT_EQ(PipelineStage(), 2);
    }
    EXPECT_TRUE(IsRecomputing() && IsProfiling() && PipelineStage() == 0);
    std::thread(outside).join();
  }
  outside();
}

}  // namespace
}  // namespace baton::module
