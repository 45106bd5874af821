#include "baton/dist/pipeline/pipeline.h"

#include <sys/mman.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <atomic>
#include <thread>

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"
#include "baton/checkpoint/layer.h"
#include "baton/dist/pipeline/profile.h"
#include "baton/dist/testing/ranks.h"
#include "baton/module/context.h"
#include "baton/module/seeds.h"
#include "baton/partition/schedule.h"

namespace baton::dist {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::OnRanks;
using module::Layers;
using module::Values;
using partition::ScheduleKind;

constexpr int kWidth = 6;

// A layer that is a function of one input, or of two, and of a square weight.
template <typename... Inputs, typename Fn>
auto With(Fn fn, bool frozen = false) {
  struct Layer : torch::nn::Module {
    Layer(Fn fn, bool frozen)
        : fn(fn), w(register_parameter("w", at::randn({kWidth, kWidth}) / 2, !frozen)) {}
    auto forward(Inputs... inputs) { return fn(inputs..., w); }
    Fn fn;
    at::Tensor w;
  };
  return [=] { return std::make_shared<Layer>(fn, frozen); };
}
using T = at::Tensor;

// Every layer is a case that some pipeline has got wrong, whichever of them end up at a boundary.
Layers Awkward() {
  Layers layers;
  layers.Add("embed", [] { return torch::nn::Embedding(11, kWidth); });
  layers.Add("twice", With<T>([](const T& x, const T& w) { return x.matmul(w).matmul(w).tanh(); }));
  layers.Add("drop", [] { return torch::nn::Dropout(0.3); });
  layers.Add("outputs", With<T>([](const T& x, const T& w) {
               const auto parts = at::native_layer_norm(x, {kWidth}, w[0], w[1], 1e-3);
               const auto halves = (std::get<0>(parts) * w[2]).chunk(2, -1);
               // Not contiguous, an integer, and one that nothing uses.
               return std::tuple(at::cat({halves[1], 2 * halves[0]}, -1).transpose(0, 1),
                                 x.argmax(-1), x.matmul(w));
             }));
  layers.Add("frozen", With<T, T, T>(
                           [](const T& x, const T& index, const T& /*unused*/, const T& w) {
                             // Throws unless x has kept its order in memory.
                             const T back = x.transpose(0, 1);
                             return back.view(-1).view_as(back).matmul(w) +
                                    at::embedding(w, index * 0);
                           },
                           /*frozen=*/true));
  layers.Add("rare", With<T, T>([](const T& x, const T& index, const T& w) {
               return index.item<int64_t>() == 2 ? x + x.matmul(w) : x;
             }),
             {.reads = {"index"}});
  layers.Add("auxiliary", With<T>([](const T& x, const T& w) {
               return std::tuple(x.matmul(w).sin(), w.square().mean());
             }),
             {.writes = {module::kAuxiliaryLoss}});
  layers.Add("head", [] { return torch::nn::Linear(kWidth, 11); });
  layers.Tie("embed.weight", "head.weight");
  return layers;
}

Layers UNet() {
  const auto down = With<T>(
      [](const T& x, const T& w) { return std::tuple(x.matmul(w).tanh(), x.matmul(w.t())); });
  const auto up =
      With<T, T>([](const T& x, const T& skip, const T& w) { return (x * skip).matmul(w); });
  Layers layers;
  layers.Add("embed", [] { return torch::nn::Embedding(11, kWidth); });
  layers.Add("down.0", down, {.writes = {"outer"}}).Split();
  layers.Add("down.1", down, {.writes = {"inner"}});
  layers.AddFunction("halve",
                     [](Values& values) { values.positional[0] = values.positional[0] / 2; });
  layers.Add("up.1", up, {.reads = {"inner"}}).Split();
  layers.Add("up.0", up, {.reads = {"outer"}});
  layers.Add("head", [] { return torch::nn::Linear(kWidth, 11); });
  return layers;
}

Loss CrossEntropy(const Values& outputs) {
  const T target = outputs.named.at("target").flatten();
  return {
      at::cross_entropy_loss(outputs.positional[0].flatten(0, 1), target, {}, at::Reduction::Sum),
      static_cast<double>(target.numel())};
}

// Microbatches of 3, 3, 2, 3, ... sequences, whose length depends on the step.
Microbatches Data(int step, c10::Device device) {
  return [=](int index) {
    const T tokens = (at::arange((index % 3 == 2 ? 2 : 3) * (128 + step)) * (7 + index) % 11)
                         .view({-1, 128 + step})
                         .to(device);
    return Values{{tokens}, {{"target", tokens.roll(1, 1)}, {"index", at::scalar_tensor(index)}}};
  };
}

// Two steps of `pipeline` against plain autograd on the whole model.
void ExpectOneProcessResults(Pipeline& pipeline, const Layers& layers, int count) {
  const c10::Device device = pipeline.stack().device();
  for (const int step : {0, 1}) {
    ASSERT_OK_AND_ASSIGN(const auto whole, module::Stack::Create(layers, {.device = device}));
    T sum = at::zeros({}, device);
    double weight = 0;
    for (int index = 0; index < count; ++index) {
      Values outputs = whole.Forward(Data(step, device)(index), module::DeriveSeed(step, index));
      const Loss loss = CrossEntropy(outputs);
      const T auxiliary = outputs.named[module::kAuxiliaryLoss];
      sum = sum + (auxiliary.defined() ? loss.sum + auxiliary * loss.weight : loss.sum);
      weight += loss.weight;
    }
    (sum / weight).backward();
    double squares = 0;
    for (const auto& item : whole.parameters()) {
      if (item->grad().defined()) squares += item->grad().square().sum().item<double>();
    }

    ASSERT_OK_AND_ASSIGN(const auto result,
                         pipeline.Step(count, Data(step, device), {.seed = step}));
    EXPECT_NEAR(result.loss / (sum.item<double>() / weight), 1, 1e-4);
    EXPECT_NEAR(result.grad_norm / std::sqrt(squares), 1, 1e-4);
    EXPECT_EQ(result.weight, weight);
    for (const auto& item : pipeline.stack().parameters()) {
      const T expected = whole.parameters()[item.key()].grad();
      ASSERT_EQ(item->grad().defined(), expected.defined()) << item.key();
      EXPECT_TRUE(!expected.defined() || item->grad().allclose(expected, 1e-3, 1e-5)) << item.key();
    }
  }
}

class LayoutTest : public ::testing::TestWithParam<std::pair<int, int>> {};
INSTANTIATE_TEST_SUITE_P(PipelineByReplicas, LayoutTest,
                         ::testing::Values(std::pair(1, 1), std::pair(4, 1), std::pair(3, 2),
                                           std::pair(2, 4)));

TEST_P(LayoutTest, EveryScheduleGivesOneProcessResults) {
  const int ranks = GetParam().first;
  OnRanks(ranks * GetParam().second, [ranks](const World& world) {
    ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, ranks));
    for (const auto kind :
         {ScheduleKind::kGPipe, ScheduleKind::kOneFOneB, ScheduleKind::kInterleaved,
          ScheduleKind::kZbH1, ScheduleKind::kZbH2, ScheduleKind::kZbV}) {
      const int chunks = kind == ScheduleKind::kInterleaved || kind == ScheduleKind::kZbV ? 2 : 1;
      auto mode = checkpoint::Mode::kNone;
      PipelineOptions options;
      options.schedule = [=](int r, int m) { return partition::MakeSchedule(kind, r, m, chunks); };
      options.run_layer = [&](int /*layer*/, const auto& forward, Values values) {
        return checkpoint::RunLayer(mode, forward, std::move(values));
      };
      ASSERT_OK_AND_ASSIGN(const auto pipeline,
                           Pipeline::Create(mesh, Awkward(), CrossEntropy, options));
      for (const auto [count, recompute] :
           {std::pair(3, checkpoint::Mode::kNone), std::pair(1, checkpoint::Mode::kSelective),
            std::pair(9, checkpoint::Mode::kFull)}) {
        SCOPED_TRACE(absl::StrCat("schedule ", static_cast<int>(kind), ", microbatches ", count));
        mode = recompute;
        ExpectOneProcessResults(*pipeline, Awkward(), count);
      }
    }
  });
}

TEST(PipelineTest, AUNetOnThreeStagesAtItsSplitMarks) {
  OnRanks(3, [](const World& world) {
    ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, 3));
    for (const auto kind : {ScheduleKind::kOneFOneB, ScheduleKind::kZbH1}) {
      const Scheduler schedule = [=](int r, int m) { return partition::MakeSchedule(kind, r, m); };
      ASSERT_OK_AND_ASSIGN(const auto pipeline,
                           Pipeline::Create(mesh, UNet(), CrossEntropy, {.schedule = schedule}));
      EXPECT_EQ(pipeline->partition(), (partition::Partition{{0, 2}, {2, 4}, {4, 6}}));
      ExpectOneProcessResults(*pipeline, UNet(), 4);
    }
  });
}

TEST(PipelineTest, SplitMarksMustMakeTheStages) {
  OnRanks(2, [](const World& world) {
    EXPECT_THAT(Pipeline::Create(*Mesh::Create(world, 2), UNet(), CrossEntropy), Fails("3 stages"));
  });
}

TEST(PipelineTest, EvaluatesAndPredictsWithoutDropout) {
  OnRanks(4, [](const World& world) {
    ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, 2));
    ASSERT_OK_AND_ASSIGN(const auto pipeline, Pipeline::Create(mesh, Awkward(), CrossEntropy));
    ASSERT_OK_AND_ASSIGN(auto whole, module::Stack::Create(Awkward(), {.device = world.device()}));
    whole.Train(false);
    const Microbatches data = Data(0, world.device());
    const Values expected = whole.Forward(data(0));
    const Loss loss = CrossEntropy(expected);

    ASSERT_OK_AND_ASSIGN(const Values outputs, pipeline->Predict(data(0)));
    EXPECT_TRUE(outputs.positional[0].allclose(expected.positional[0], 1e-4, 1e-5));
    ASSERT_OK_AND_ASSIGN(const StepResult result, pipeline->Evaluate(1, data));
    EXPECT_NEAR(result.loss,
                (loss.sum / loss.weight + expected.named.at(module::kAuxiliaryLoss)).item<double>(),
                1e-4);
    ExpectOneProcessResults(*pipeline, Awkward(), 3);
  });
}

TEST(PipelineTest, RanksThatDisagreeAreToldAtTheStart) {
  OnRanks(2, [](const World& world) {
    ASSERT_OK_AND_ASSIGN(const Mesh line, Mesh::Create(world, 2));
    ASSERT_OK_AND_ASSIGN(const Mesh replicas, Mesh::Create(world, 1));
    const int cut = 2 + world.rank();
    EXPECT_THAT(Mesh::Create(world, 1 + world.rank()), Fails("on rank 1 the pipeline is 2"));
    EXPECT_THAT(
        Pipeline::Create(line, Awkward(), CrossEntropy, {.partition = {{0, cut}, {cut, 8}}}),
        Fails("on rank 1 the partition is [0, 3) [3, 8)"));
    EXPECT_THAT(
        Pipeline::Create(replicas, Layers().Add("a", [=] { return torch::nn::Linear(cut, 1); }),
                         CrossEntropy),
        Fails("on rank 1 'a.weight' is float[1, 3]"));
    ASSERT_OK_AND_ASSIGN(const auto pipeline, Pipeline::Create(line, Awkward(), CrossEntropy));
    EXPECT_THAT(pipeline->Step(cut, Data(0, world.device())), Fails("the microbatch count is 3"));
  });
}

TEST(PipelineTest, ALayersErrorEndsTheJobByName) {
  const auto outcome = testing::RunJob({.processes = 3}, [](const World& world) {
    const Mesh mesh = Mesh::Create(world, 3).value();
    const Layers layers = Awkward().Add("late", [] { return torch::nn::Linear(5, 5); });
    return Pipeline::Create(mesh, layers, CrossEntropy)
        .value()
        ->Step(4, Data(0, world.device()))
        .status();
  });
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, ::testing::ContainsRegex("rank 2 failed first: .*'late'.*mat1"));
}

TEST(PipelineTest, AParameterThatMovesIsCaughtOnTheFirstStep) {
  OnRanks(1, [](const World& world) {
    const Layers layers = UNet().Add("moves", With<T>([](const T& x, const T& w) {
                                       w.set_data(w.detach().clone());
                                       return x;
                                     }));
    ASSERT_OK_AND_ASSIGN(
        const auto pipeline,
        Pipeline::Create(*Mesh::Create(world, 1), layers, CrossEntropy, {.partition = {{0, 7}}}));
    EXPECT_THAT(pipeline->Step(1, Data(0, world.device())), Fails("moves.w"));
  });
}

// Multiplies by a weight of 1.
struct Gain : torch::nn::Module {
  explicit Gain(bool trains = true) : w(register_parameter("w", at::ones({}), trains)) {}
  T forward(const T& x) const { return x * w; }
  T w;
};

Loss Sum(const Values& outputs) { return {outputs.positional[0].sum(), 1}; }

Microbatches Ones(const World& world) {
  return [device = world.device()](int /*index*/) { return Values{{at::ones(1, device)}, {}}; };
}

TEST(PipelineTest, ALayerKnowsItsStageAndWhetherItIsRecomputedOrProfiled) {
  OnRanks(2, [](const World& world) {
    std::vector<std::string> passes;
    const auto note = With<T, T>([&](const T& x, const T& absent, const T& w) {
      EXPECT_FALSE(absent.defined());
      passes.push_back(module::IsProfiling()
                           ? "profiled"
                           : absl::StrCat(module::PipelineStage().value_or(-1),
                                          module::IsRecomputing() ? " again" : ""));
      return (x * w).sin();
    });
    Layers layers;
    for (const char* name : {"a", "b"})
      layers.Add(name, note, {.reads = {"mask"}, .optional = {"mask"}});
    ASSERT_OK(ProfileLayers(layers, Sum, Ones(world)(0), {.device = world.device()}));
    EXPECT_THAT(passes,
                ::testing::AllOf(::testing::Contains("profiled"), ::testing::Each("profiled")));
    passes.clear();
    const LayerRunner recompute = [](int /*layer*/, const auto& forward, Values values) {
      return checkpoint::RunLayer(checkpoint::Mode::kFull, forward, std::move(values));
    };
    ASSERT_OK_AND_ASSIGN(const auto pipeline, Pipeline::Create(*Mesh::Create(world, 2), layers, Sum,
                                                               {.run_layer = recompute}));
    ASSERT_OK(pipeline->Step(1, Ones(world)));
    EXPECT_THAT(passes, ::testing::ElementsAre(absl::StrCat(world.rank()),
                                               absl::StrCat(world.rank(), " again")));
    EXPECT_FALSE(module::PipelineStage());
  });
}

TEST(PipelineTest, AnUnfrozenParameterTrainsFromThenOn) {
  OnRanks(4, [](const World& world) {
    Layers layers;
    layers.Add("a", [] { return std::make_shared<Gain>(/*trains=*/false); });
    layers.Add("b", [] { return std::make_shared<Gain>(); });
    ASSERT_OK_AND_ASSIGN(const auto pipeline,
                         Pipeline::Create(*Mesh::Create(world, 2), layers, Sum));
    ASSERT_OK_AND_ASSIGN(const StepResult before, pipeline->Step(4, Ones(world)));
    EXPECT_DOUBLE_EQ(before.grad_norm, 1);
    const T own = pipeline->stack().parameters().front().value().requires_grad_();
    for (int step = 0; step < 3; ++step) {
      ASSERT_OK_AND_ASSIGN(const StepResult result, pipeline->Step(4, Ones(world)));
      EXPECT_DOUBLE_EQ(result.grad_norm, std::sqrt(2));
      EXPECT_EQ(own.grad().item<float>(), 1);
    }
  });
}

TEST(PipelineTest, FreezingOrUnfreezingOnOneRankOfATieIsAnError) {
  OnRanks(2, [](const World& world) {
    for (const bool trains : {false, true}) {
      const auto gain = [=] { return std::make_shared<Gain>(trains); };
      const Layers layers = Layers().Add("a", gain).Add("b", gain).Tie("a.w", "b.w");
      ASSERT_OK_AND_ASSIGN(const auto pipeline,
                           Pipeline::Create(*Mesh::Create(world, 2), layers, Sum));
      pipeline->stack().parameters()["a.w"].requires_grad_(world.rank() == 1);
      EXPECT_THAT(pipeline->Step(2, Ones(world)),
                  Fails("on rank 0 'a.w' is frozen, but on rank 1 'a.w' is trained"));
    }
  });
}

TEST(PipelineTest, AHookOnAnyNameOfATieSeesItsWholeGradientOnce) {
  OnRanks(2, [](const World& world) {
    Layers layers;
    layers.Add("a", [] { return std::make_shared<Gain>(); });
    const auto hooked = [] {
      auto gain = std::make_shared<Gain>();
      gain->w.register_hook([](const T& gradient) { return 5 * gradient; });
      return gain;
    };
    layers.Add("b", hooked).Add("c", hooked).Tie("a.w", "b.w").Tie("a.w", "c.w");
    for (const int ranks : {1, 2}) {
      ASSERT_OK_AND_ASSIGN(const auto pipeline,
                           Pipeline::Create(*Mesh::Create(world, ranks), layers, Sum));
      ASSERT_OK(pipeline->Step(2, Ones(world)));
      EXPECT_EQ(pipeline->stack().parameters()["a.w"].grad().item<float>(), 3 * 5);
    }
  });
}

TEST(PipelineTest, ValuesThatShareMemoryStillDoOnTheNextStage) {
  OnRanks(2, [](const World& world) {
    Layers layers;
    layers.Add("a", [] { return std::make_shared<Gain>(); });
    layers.AddFunction("fork",
                       [](Values& v) { v.named["skip"] = v.positional[0] = -v.positional[0]; },
                       {.writes = {"skip"}});
    layers.Add("b", With<T, T>([](T x, const T& skip, const T& /*w*/) {
                 return at::leaky_relu_(x, 0.2) + skip;
               }),
               {.reads = {"skip"}});
    ASSERT_OK_AND_ASSIGN(const auto pipeline,
                         Pipeline::Create(*Mesh::Create(world, 2), layers, Sum));
    ASSERT_OK_AND_ASSIGN(const StepResult trained, pipeline->Step(2, Ones(world)));
    EXPECT_FLOAT_EQ(trained.loss, -0.4);
    EXPECT_FLOAT_EQ(trained.grad_norm, 0.4);
    ASSERT_OK_AND_ASSIGN(const StepResult evaluated, pipeline->Evaluate(2, Ones(world)));
    EXPECT_FLOAT_EQ(evaluated.loss, -0.4);
  });
}

TEST(PipelineTest, ColumnsOfOneMatrixTravelApartUnlessTheyMeet) {
  OnRanks(2, [](const World& world) {
    for (const int second : {3, 4}) {
      Layers layers;
      layers.Add("a", With<T>([=](const T& x, const T& /*w*/) {
                   const T wide = x.repeat({5, 100});
                   return std::tuple(wide.select(1, 3), wide.select(1, second));
                 }));
      layers.Add("b", With<T, T>([=](const T& x, const T& y, const T& /*w*/) {
                   EXPECT_EQ(x.is_contiguous(), second != 3);
                   x.mul_(2);
                   return y;
                 }));
      ASSERT_OK_AND_ASSIGN(const auto pipeline,
                           Pipeline::Create(*Mesh::Create(world, 2), layers, Sum));
      ASSERT_OK_AND_ASSIGN(const StepResult result, pipeline->Step(1, Ones(world)));
      EXPECT_EQ(result.loss, second == 3 ? 10 : 5);
    }
  });
}

TEST(PipelineTest, EvaluationDoesNotRunFarAheadOfASlowLastStage) {
  void* shared = mmap(nullptr, sizeof(std::atomic<int>), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  auto* finished = new (shared) std::atomic<int>(0);
  OnRanks(2, [finished](const World& world) {
    const auto gain = [] { return std::make_shared<Gain>(); };
    const auto slow = [finished](const Values& outputs) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      ++*finished;
      return Sum(outputs);
    };
    ASSERT_OK_AND_ASSIGN(
        const auto pipeline,
        Pipeline::Create(*Mesh::Create(world, 2), Layers().Add("a", gain).Add("b", gain), slow));
    ASSERT_OK_AND_ASSIGN(const StepResult result, pipeline->Evaluate(99, [&](int index) {
      EXPECT_LE(index - *finished, 32);
      return Values{{at::full(1, index + 0.0, world.device())}, {}};
    }));
    EXPECT_EQ(result.loss, 49);
  });
}

}  // namespace
}  // namespace baton::dist
