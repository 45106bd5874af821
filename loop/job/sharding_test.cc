// Jobs whose ranks hold parts of parameters: sharded over replicas, or split over tensor ranks.

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/container/sequential.h>

#include <csignal>

#include "absl/status/status_macros.h"
#include "baton/loop/job/scenario.h"
#include "baton/module/sequential.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"
#include "baton/tools/testing/device_under_test.h"

namespace baton::loop {
namespace {

using module::internal::TensorPeers;
using module::internal::TensorSlices;
using ::torch::autograd::AutogradContext;
using ::torch::autograd::variable_list;

constexpr int64_t kWidth = 8;
constexpr int64_t kHidden = 11;

// Sums over the peers in the forward pass, or else in the backward pass.
struct SumOverPeers : torch::autograd::Function<SumOverPeers> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, bool forwards) {
    context->saved_data["forwards"] = forwards;
    return Sum(x, forwards);
  }
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {Sum(gradients[0], !context->saved_data["forwards"].toBool()), {}};
  }
  static at::Tensor Sum(const at::Tensor& x, bool sums) {
    const at::Tensor copy = x.clone(at::MemoryFormat::Contiguous);
    if (sums && peers.size > 1) peers.sum(copy);
    return copy;
  }
  static inline TensorPeers peers;
};

// A gated block. Split, `up` is two boxes, `down` is columns, and `gain` has a partial gradient.
struct Gated : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    const auto halves = at::linear(SumOverPeers::apply(x, false), up).chunk(2, 1);
    return x + SumOverPeers::apply(at::linear(halves[0].tanh() * halves[1] * gain, down), true);
  }

  TensorSlices Split(const TensorPeers& peers) const {
    SumOverPeers::peers = peers;
    const int64_t begin = kHidden * peers.rank / peers.size;
    const int64_t size = kHidden * (peers.rank + 1) / peers.size - begin;
    up.set_data(at::cat({up.narrow(0, begin, size), up.narrow(0, kHidden + begin, size)}).detach());
    down.set_data(down.detach().narrow(1, begin, size).contiguous());
    return {{"up", {{2 * kHidden, kWidth}, 0, {{begin, size}, {kHidden + begin, size}}}},
            {"down", {{kWidth, kHidden}, 1, {{begin, size}}}},
            {"gain", {}}};
  }

  at::Tensor up = register_parameter("up", at::randn({2 * kHidden, kWidth}) / 3);
  at::Tensor down = register_parameter("down", at::randn({kWidth, kHidden}) / 3);
  at::Tensor gain = register_parameter("gain", at::ones(1));
};

// Hands a view of one parameter to the loss, uses another for some microbatches, and a third never.
struct Irregular : torch::nn::Module {
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& x) {
    return {x.size(0) < 3 ? x.mm(rare) : x, lent.t()};
  }
  at::Tensor lent = register_parameter("lent", at::eye(kWidth));
  at::Tensor rare = register_parameter("rare", at::eye(kWidth) / 2);
  at::Tensor unused = register_parameter("unused", at::eye(kWidth));
};

module::Layers Model() {
  const auto linear = [] { return torch::nn::Linear(kWidth, kWidth); };
  const auto gated = [] { return std::make_shared<Gated>(); };
  module::Layers layers;
  layers.Add("in", linear).Add("a", gated).Add("drop", [] { return torch::nn::Dropout(0.2); });
  layers.Add("odd", [] { return std::make_shared<Irregular>(); }, {.writes = {"mix"}});
  layers.Add("b", gated).Add("out", linear).Tie("in.weight", "out.weight");
  return layers.SetTensorSplit(
      {.most = 3,
       .limit = "the test says so",
       .split = [](const std::string& /*layer*/, torch::nn::Module& it, const TensorPeers& peers) {
         const auto* block = dynamic_cast<Gated*>(&it);
         return block != nullptr ? block->Split(peers) : TensorSlices();
       }});
}

struct Layout {
  const char* shard = "none";
  int replicas = 1;
  int tensor = 1;
  int pipeline = 1;
  const char* schedule = "auto";
  const char* recompute = "none";
};

struct Parted : Scenario {
  Parted() {
    options.valid_batches = batches;
    options.valid_samples = 7;
    options.valid_every = 2;
    options.ema_decay = 0.5;
    options.verbose = false;
  }

  Outcome On(const Layout& layout) const {
    const int ranks = layout.replicas * layout.tensor * layout.pipeline;
    return testing::RunJob({.processes = ranks, .label = false},
                           [&](const dist::World& world) { return Train(world, layout); });
  }

  absl::Status Train(const dist::World& world, const Layout& layout) const {
    JobOptions own = options;
    own.shard = layout.shard;
    own.tensor_parallel = layout.tensor;
    own.pipeline = layout.pipeline;
    own.schedule = layout.schedule;
    own.recompute = layout.recompute;
    const auto loss = [](const module::Values& out) {
      const at::Tensor y = out.positional[0].mm(out.named.at("mix"));
      return dist::Loss{(y - out.named.at("target")).square().sum(),
                        static_cast<double>(y.size(0))};
    };
    ABSL_ASSIGN_OR_RETURN(Job job, Job::Create(world, model(), loss, make_optimizer, own));
    ABSL_RETURN_IF_ERROR(job.Start({.batches = batches}));
    while (!job.done()) {
      ABSL_RETURN_IF_ERROR(job.Step().status());
      ABSL_ASSIGN_OR_RETURN(const module::Values out, job.Predict(batches(1, 0, 2)));
      ABSL_RETURN_IF_ERROR(job.Log("predicted", out.positional[0].square().sum().item<double>()));
      if (between_steps) {
        ABSL_RETURN_IF_ERROR(between_steps(job));
      }
    }
    ABSL_RETURN_IF_ERROR(job.Finish());
    return job.Export(job.folder() / "model.pt");
  }

  void ExpectSameAs(const Parted& other) const {
    ExpectSameRun(*this, other);
    for (const char* name : {"valid_loss", "predicted", "tokens"}) {
      const auto expected = other.Column(name);
      const auto got = Column(name);
      ASSERT_EQ(got.size(), expected.size());
      for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i] / expected[i], 1, 1e-4) << name;
    }
  }

  std::function<module::Layers()> model = Model;
  std::function<absl::Status(Job&)> between_steps;
};

// Each leg resumes the one before. A step has three microbatches, so of two replicas one has fewer,
// and of four one has none.
TEST(ShardingTest, EveryLayoutGivesTheLossesOfOneProcessAndResumesOnAnother) {
  const std::vector<Layout> layouts = {{"parameters", 4},
                                       {.tensor = 3},
                                       {"gradients", 2, 1, 2, "zb_v", "selective"},
                                       {"parameters", 2, 2, 2, "auto", "full"},
                                       {"optimizer", 2, 2},
                                       {"parameters", 2, 1, 2, "zb_h1"},
                                       {"gradients", 3},
                                       {}};
  const auto freeze = [](Job& job) -> absl::Status {
    if (job.step() == 1) return job.SetTrainable("b", false);
    if (job.step() == 7) return job.SetTrainable("in.weight", false);
    return job.step() == 11 ? job.SetTrainable("", true) : absl::OkStatus();
  };
  Parted alone;
  Parted moving;
  alone.between_steps = moving.between_steps = freeze;
  moving.options.steps = 0;
  for (const Layout& layout : layouts) {
    moving.options.steps += 2;
    ASSERT_RUNS(moving.On(layout));
  }
  alone.options.steps = moving.options.steps;
  ASSERT_RUNS(alone.On({}));
  moving.ExpectSameAs(alone);
}

TEST(ShardingTest, LoadsAndExportsWholeWeightsByParts) {
  Parted first;
  first.options.steps = 2;
  ASSERT_RUNS(first.On({"parameters", 2, 2}));
  Parted alone;
  alone.options.steps = 2;
  alone.options.init = first.options.out / "model.pt";
  alone.options.init_keys.on_load = [](const std::string& name, const at::Tensor& tensor) {
    return name.starts_with("a.") ? tensor * 2 : tensor;
  };
  alone.model = [] {
    return Model().Adapt([](const std::string& layer, torch::nn::Module& it) {
      for (const at::Tensor& parameter : it.parameters()) parameter.requires_grad_(layer != "a");
    });
  };
  Parted parted = alone;
  parted.options.out = NewFolder();
  ASSERT_RUNS(alone.On({}));
  ASSERT_RUNS(parted.On({"parameters", 2, 2}));
  parted.ExpectSameAs(alone);
  testing::OnRanks(1, [&](const dist::World& /*world*/) {
    const Value got = serialization::Open(parted.options.out / "model.pt").value();
    const Value want = serialization::Open(alone.options.out / "model.pt").value();
    ASSERT_EQ(got.size(), want.size());
    for (const auto& [name, tensor] : want.entries()) {
      EXPECT_TRUE(got.Find(name)->tensor().Materialize()->allclose(*tensor.tensor().Materialize(),
                                                                   1e-4, 1e-5))
          << name;
    }
  });
}

TEST(ShardingTest, OnlyTheLayersInUseHaveMemory) {
  Parted run;
  run.options.steps = 1;
  run.model = [] {
    // The storage of each layer's whole weight, as its forward pass saw it.
    const auto seen = std::make_shared<std::map<int, c10::Storage>>();
    const auto weights = std::make_shared<std::map<std::string, at::Tensor>>();
    module::Layers layers;
    layers.Add("odd", [] { return std::make_shared<Irregular>(); }, {.writes = {"mix"}});
    for (int i = 0; i < 5; ++i) {
      const std::string name = std::to_string(i);
      layers.Add(name, [=] {
        torch::nn::Linear linear(kWidth, kWidth);
        for (const auto& [other, weight] : *weights) {
          TORCH_CHECK(weight.storage().nbytes() == kWidth * kWidth * 2, other, " is still whole");
        }
        (*weights)[name] = linear->weight;
        return linear;
      });
      layers.AddFunction("count" + name, [=](module::Values& /*values*/) {
        (*seen)[i] = weights->at(name).storage();
        const auto whole = [](const auto& item) { return item.second.nbytes() > 0; };
        TORCH_CHECK(std::ranges::count_if(*seen, whole) <= 2, "too many layers are whole");
      });
    }
    return layers;
  };
  ASSERT_RUNS(run.On({"parameters", 2}));
}

TEST(ShardingTest, AHandleThatAFactoryKeepsIsToTheModuleThatTrains) {
  Parted run;
  run.options.steps = 1;
  torch::nn::Linear kept = nullptr;
  run.model = [&] { return Model().Add("last", [&] { return kept = torch::nn::Linear(8, 8); }); };
  run.between_steps = [&](Job& job) {
    const bool same = job.pipeline()->stack().parameters()["last.weight"].is_same(kept->weight);
    return same ? absl::OkStatus() : absl::InternalError("the handle is to a spare");
  };
  ASSERT_RUNS(run.On({"parameters", 2}));
}

TEST(ShardingTest, RefusesWhatCannotWork) {
  ExpectFails(Parted().On({.tensor = 4}), "the test says so; the nearest that works is 3", 2);
  ExpectFails(Parted().On({"all"}), "shard is 'all'", 2);

  Parted plain;
  plain.model = [] {
    return module::FromSequential(torch::nn::Sequential(torch::nn::Linear(8, 8)));
  };
  ExpectFails(plain.On({.tensor = 2}), "not made of Baton's nn modules", 2);
  ExpectFails(plain.On({"parameters", 2}), "layer '0' cannot be sharded");

  Parted stray;
  stray.model = [] {
    const auto weight = std::make_shared<at::Tensor>();
    module::Layers layers = Model().Adapt([=](const std::string& layer, torch::nn::Module& it) {
      if (layer == "a") *weight = it.parameters().front();
    });
    return layers.AddFunction("decay", [=](auto& it) { it.positional[0] += weight->sum(); });
  };
  ExpectFails(stray.On({"parameters", 2}), "'a.up' is sharded, so only its own layer can use it");

  Parted uneven;
  uneven.between_steps = [](Job& job) {
    const bool first = job.pipeline()->HoldersOf("a.gain").rank() == 0;
    job.pipeline()->stack().parameters()["a.up"].requires_grad_(first);
    return absl::OkStatus();
  };
  ExpectFails(uneven.On({"gradients", 2}), "'a.up' is frozen on 1 of 2 ranks");

  Parted counting;
  counting.between_steps = [](Job& job) {
    return job.ParameterState("norm", [](const at::Tensor& it) { return it.norm(); }).status();
  };
  ExpectFails(counting.On({"gradients", 2}), "ranks divide 'in.weight'");
}

TEST(ShardingTest, ARankThatDiesInsideAGatherIsNamed) {
  Parted run;
  const Outcome outcome =
      testing::RunJob({.processes = 3, .label = false},
                      [&](const dist::World& world) {
                        // The gather of the layer after this function's is in flight.
                        run.model = [&] {
                          module::Layers layers = Model();
                          layers.AddFunction("die", [&](auto& /*values*/) {
                            if (world.rank() == 1) raise(SIGKILL);
                          });
                          for (const char* name : {"next", "last"}) {
                            layers.Add(name, [] { return torch::nn::Linear(kWidth, kWidth); });
                          }
                          return layers;
                        };
                        return run.Train(world, {"parameters", 3});
                      },
                      {.timeout = absl::Hours(1)});
  ExpectFails(outcome, "rank 1 failed first");
}

}  // namespace
}  // namespace baton::loop
