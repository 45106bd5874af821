// The examples of docs/module.md.
#include <torch/torch.h>

#include "baton/base/testing/testing.h"
#include "baton/base/trace.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/hooked.h"
#include "baton/module/name_scope.h"
#include "baton/module/sequential.h"
#include "baton/module/stack.h"
#include "baton/module/state_guard.h"

namespace baton {
namespace {

using ::testing::ElementsAre;

struct Down : torch::nn::Module {
  std::tuple<torch::Tensor, torch::Tensor> forward(torch::Tensor x) { return {fc(x), x}; }
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(8, 8));
};

struct Up : torch::nn::Module {
  torch::Tensor forward(torch::Tensor x, torch::Tensor skip) { return x + skip; }
};

module::Layers MakeLayers() {
  module::Layers layers;
  layers.Add("down", [] { return std::make_shared<Down>(); }, {.writes = {"skip"}});
  layers.Add("middle", [] { return torch::nn::Linear(8, 8); });
  layers.AddFunction("relu", [](module::Values& v) { v.positional[0] = v.positional[0].relu(); });
  layers.Split();
  layers.Add("up", [] { return std::make_shared<Up>(); }, {.reads = {"skip"}});
  return layers;
}

TEST(ModuleDocs, OneProcess) {
  const torch::Tensor x = torch::ones({2, 8});
  module::Stack stack = module::Stack::Create(MakeLayers(), {.seed = 7}).value();
  torch::Tensor y = stack.Forward({.positional = {x}}).positional[0];
  EXPECT_TRUE(y.ge(x).all().item<bool>());

  std::map<std::string, float> norms;
  module::HookHandle handle =
      stack.hooks().After([&](const std::string& layer, module::Values& values) {
        norms[layer] = values.positional[0].norm().item<float>();
      });

  const std::filesystem::path path = testing::NewFolder() / "trace.json";
  module::HookHandle names = module::AddNameScopes(stack.hooks());
  base::StartTracing();
  {
    base::TraceScope scope("forward");
    stack.Forward({.positional = {x}});
  }
  absl::Status written = base::WriteTrace(path, {base::StopTracing(/*rank=*/0)});
  EXPECT_OK(written);
  EXPECT_EQ(norms.at("up"), y.norm().item<float>());

  module::StateGuard guard(stack);
  stack.Forward({.positional = {x}});
  absl::Status unchanged = guard.Check();
  EXPECT_OK(unchanged);
}

TEST(ModuleDocs, Sequential) {
  torch::manual_seed(7);
  torch::nn::Sequential model(torch::nn::Linear(8, 8), torch::nn::ReLU());
  module::Layers layers = module::FromSequential(model);
  EXPECT_THAT(module::Stack::Create(layers)->parameters().keys(),
              ElementsAre("0.weight", "0.bias"));
}

struct Attention : torch::nn::Module {
  std::shared_ptr<module::Hooked<torch::nn::LinearImpl>> query =
      register_module("query", module::WithHooks("query", torch::nn::Linear(8, 8)));
};

struct WithoutGradients {
  template <typename Impl, typename... Args>
  auto Call(const std::shared_ptr<Impl>& inner, Args&&... args) {
    torch::NoGradGuard guard;
    return inner->forward(std::forward<Args>(args)...);
  }
};

auto MakeFrozen() { return module::Wrap(torch::nn::Linear(8, 8), WithoutGradients()); }

TEST(ModuleDocs, Wrappers) {
  EXPECT_THAT(Attention().named_parameters().keys(), ElementsAre("query.weight", "query.bias"));
  EXPECT_FALSE(MakeFrozen()->forward(torch::ones(8)).requires_grad());
}

TEST(ModuleDocs, Storage) {
  const torch::Tensor tensor = torch::arange(8, torch::kInt);
  const c10::Storage& storage = tensor.storage();
  torch::Tensor view = torch::empty({0}, torch::kInt).set_(storage, /*storage_offset=*/2, {2, 3});
  EXPECT_EQ(storage.nbytes(), 32);
  EXPECT_TRUE(view.is_alias_of(tensor));
  EXPECT_TRUE(view.flatten().equal(tensor.slice(0, 2)));
}

TEST(ModuleDocs, GradientSink) {
  torch::nn::Linear linear(8, 8);
  int ready = 0;
  torch::Tensor flat = torch::empty(64);
  module::GradientSink sink(linear->weight, flat.view({8, 8}));
  sink.OnReady([&] { ++ready; });
  linear(torch::ones(8)).sum().backward();  // The gradient is now in `flat`.
  EXPECT_EQ(ready, 1);
  EXPECT_TRUE(flat.equal(torch::ones(64)));
}

}  // namespace
}  // namespace baton
