// Draws layer lists and layouts at random, and holds each to plain autograd in one process.
// RANDOM_MODELS in the environment sets the number of models, over all meshes.

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/base/testing/testing.h"
#include "baton/checkpoint/layer.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/dist/testing/ranks.h"
#include "baton/module/seeds.h"

namespace baton::dist {
namespace {

using module::Values;
using partition::ScheduleKind;
using ::torch::autograd::AutogradContext;
using ::torch::autograd::variable_list;
using T = at::Tensor;
using Tensors = std::vector<T>;

constexpr int kWidth = 4;
constexpr int kSteps = 3;

// Returns a view of its input, whose gradient is reversed.
struct Reverse : torch::autograd::Function<Reverse> {
  static T forward(AutogradContext* /*ctx*/, const T& x) { return x.view_as(x); }
  static variable_list backward(AutogradContext* /*ctx*/, const variable_list& dy) {
    return {-dy[0]};
  }
};

// 2·x·w, with a backward function that changes its incoming gradient in place.
struct Doubling : torch::autograd::Function<Doubling> {
  static T forward(AutogradContext* ctx, const T& x, const T& w) {
    ctx->save_for_backward({x, w});
    return 2 * x.mm(w);
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& dy) {
    const variable_list saved = ctx->get_saved_variables();
    dy[0].mul_(2);
    return {ctx->needs_input_grad(0) ? dy[0].mm(saved[1].t()) : T(),
            ctx->needs_input_grad(1) ? saved[0].t().mm(dy[0]) : T()};
  }
};

// A layer's computation, from the activation, a skip value if it reads one, and its weight. A
// second result is a new skip value.
struct Operation {
  const char* name;
  Tensors (*run)(T x, const T& skip, const T& w);
  bool in_place = false;
};

// NOLINTBEGIN(performance-unnecessary-value-param, readability-named-parameter)
const std::vector<Operation> kPlain = {
    {"product", [](T x, const T&, const T& w) { return Tensors{x.mm(w)}; }},
    {"shift", [](T x, const T&, const T& w) { return Tensors{x + w[0]}; }},
    {"sine", [](T x, const T&, const T& w) { return Tensors{(x * w[1]).sin()}; }},
    {"identity", [](T x, const T&, const T&) { return Tensors{x}; }},
    {"dropout", [](T x, const T&, const T&) { return Tensors{at::dropout(x, 0.3, true)}; }},
    {"columns", [](T x, const T&, const T& w) { return Tensors{w.mm(x.t()).t()}; }},
    {"doubling", [](T x, const T&, const T& w) { return Tensors{Doubling::apply(x, w) * 0.5}; }},
    {"hook",
     [](T x, const T&, const T& w) {
       const T y = x + w[2];
       if (y.requires_grad()) y.register_hook([](const T& g) { return g.defined() ? 3 * g : g; });
       return Tensors{y};
     }},
    {"scale_", [](T x, const T&, const T&) { return Tensors{x.mul_(0.7)}; }, true},
    {"leaky_", [](T x, const T&, const T&) { return Tensors{at::leaky_relu_(x, 0.2)}; }, true},
    {"shift_", [](T x, const T&, const T& w) { return Tensors{x.add_(w[3])}; }, true},
    {"column_",
     [](T x, const T&, const T& w) {
       x.select(1, 1).add_(w[0][0]);
       return Tensors{x};
     },
     true},
};

const std::vector<Operation> kWriters = {
    {"apart", [](T x, const T&, const T& w) { return Tensors{x + w[0], x.mm(w)}; }},
    {"same", [](T x, const T&, const T&) { return Tensors{x, x}; }},
    {"new twice", [](T x, const T&, const T& w) { return Tensors(2, x + w[1]); }},
    {"column", [](T x, const T&, const T&) { return Tensors{x, x.narrow(1, 1, 1)}; }},
    {"detached", [](T x, const T&, const T&) { return Tensors{x, x.detach()}; }},
    {"reversed", [](T x, const T&, const T&) { return Tensors{x, Reverse::apply(x)}; }},
    {"integer", [](T x, const T&, const T&) { return Tensors{x, x.argmax(1, true)}; }},
    {"windows",
     [](T x, const T&, const T& w) {
       const T wide = at::cat({x, x + w[2]}, 1);
       return Tensors{wide.narrow(1, 1, kWidth), wide.narrow(1, 3, kWidth)};
     }},
};

const std::vector<Operation> kReaders = {
    {"add", [](T x, const T& skip, const T&) { return Tensors{x + skip}; }},
    {"gate", [](T x, const T& skip, const T& w) { return Tensors{(x + w[0]) * (skip + 1).cos()}; }},
    {"ignore", [](T x, const T&, const T&) { return Tensors{x}; }},
    {"skip_", [](T x, const T& skip, const T&) { return Tensors{skip.mul_(2) + x}; }, true},
};
// NOLINTEND(performance-unnecessary-value-param, readability-named-parameter)

struct Layer : torch::nn::Module {
  Layer(Operation operation, bool hooked) : operation(operation) {
    if (hooked) w.register_hook([](const T& g) { return g.defined() ? g / 2 : g; });
  }
  Operation operation;
  T w = register_parameter("w", at::randn({kWidth, kWidth}, at::kDouble) / 2);
  T offset = register_buffer("offset", at::rand(1, at::kDouble).expand({kWidth, kWidth}));
};

struct PlainLayer : Layer {
  using Layer::Layer;
  Tensors forward(const T& x) { return operation.run(x, {}, w + offset); }
};

struct ReadingLayer : Layer {
  using Layer::Layer;
  Tensors forward(const T& x, const T& skip) { return operation.run(x, skip, w); }
};

// A model, its data and a layout, which depend on the seed alone and so are alike on every rank.
class Draw {
 public:
  Draw(int seed, int ranks) : seed_(seed), random_(seed) {
    const ScheduleKind kind = Pick<ScheduleKind>({ScheduleKind::kGPipe, ScheduleKind::kOneFOneB,
                                                  ScheduleKind::kInterleaved, ScheduleKind::kZbH1,
                                                  ScheduleKind::kZbH2, ScheduleKind::kZbV});
    const int chunks = kind == ScheduleKind::kInterleaved || kind == ScheduleKind::kZbV ? 2 : 1;
    options.schedule = [=](int r, int m) { return partition::MakeSchedule(kind, r, m, chunks); };
    std::vector<int> sizes(static_cast<size_t>(ranks) * chunks, 1);
    for (int more = Below(5); more > 0; --more) ++sizes[Below(std::ssize(sizes))];
    const int count = std::reduce(sizes.begin(), sizes.end());
    options.partition = *partition::FromSizes(sizes, count);
    text = absl::StrCat("seed ", seed, ", ", kind, ":");
    // A recomputed layer's input must not change afterwards.
    if (!AddLayers(count)) {
      options.run_layer = [seed](int layer, const auto& forward, Values values) {
        return checkpoint::RunLayer(checkpoint::kModes[(seed + layer) % 3], forward,
                                    std::move(values));
      };
    }
    microbatches = 1 + Below(5);
  }

  // Whether a parameter trains in a step.
  bool Trains(const std::string& name, int step) const {
    return module::DeriveSeed(module::DeriveSeed(seed_, name), step) % 4 != 0;
  }

  // All microbatches but the first may be empty, or have only ignored rows.
  Microbatches Data(int step) const {
    return [=, seed = seed_](int index) {
      const int rows = index == 0 ? 2 : (seed + index + step) % 4;
      const T x = (at::arange(rows * kWidth, at::kDouble) + index).sin().view({rows, kWidth});
      const T counted = at::arange(rows).remainder(3).ne(index % 3 == 2 ? 0 : 1);
      const T input = x.clone();
      return Values{{input}, {{"target", seed % 3 == 0 ? input : x}, {"counted", counted}}};
    };
  }

  module::Layers layers;
  PipelineOptions options;
  int microbatches;
  std::string text;

 private:
  int Below(int64_t limit) { return static_cast<int>(random_() % limit); }

  template <typename Item>
  Item Pick(const std::vector<Item>& items) {
    return items[Below(std::ssize(items))];
  }

  // Returns whether any works in place.
  bool AddLayers(int count) {
    std::vector<std::string> skips;
    bool in_place = false;
    for (int i = 0; i < count; ++i) {
      const std::string name = absl::StrCat("layer", i);
      const bool reads = !skips.empty() && (i + 1 == count || Below(3) == 0);
      const bool writes = !reads && i + 1 < count && Below(5) < 2;
      const Operation operation = Pick(reads ? kReaders : writes ? kWriters : kPlain);
      const bool hooked = Below(6) == 0;
      if (reads) {
        layers.Add(name, [=] { return std::make_shared<ReadingLayer>(operation, hooked); },
                   {.reads = {Pick(skips)}});
      } else {
        module::LayerOptions named;
        if (writes) named.writes = {skips.emplace_back(absl::StrCat("skip", i))};
        layers.Add(name, [=] { return std::make_shared<PlainLayer>(operation, hooked); }, named);
      }
      in_place |= operation.in_place;
      absl::StrAppend(&text, " [", operation.name, "]");
    }
    const int first = Below(count);
    if (const int second = Below(count); first != second) {
      layers.Tie(absl::StrCat("layer", first, ".w"), absl::StrCat("layer", second, ".w"));
    }
    return in_place;
  }

  uint64_t seed_;
  std::mt19937_64 random_;
};

Loss SquaredError(const Values& outputs) {
  const T counted = outputs.named.at("counted");
  const T error = outputs.positional[0] - outputs.named.at("target").detach() / 3;
  return {(error.square().sum(1) * counted).sum(), counted.sum().item<double>()};
}

T GradientOf(const T& parameter) {
  return parameter.grad().defined() ? parameter.grad() : at::zeros_like(parameter);
}

struct Expected {
  double loss = 0;
  double squares = 0;
  std::map<std::string, T> gradients;
};

// Throws if autograd refuses the model, for changing what a backward function needs.
Expected InOneProcess(const Draw& draw, int step) {
  const module::Stack whole = module::Stack::Create(draw.layers).value();
  for (const auto& item : whole.parameters()) item->requires_grad_(draw.Trains(item.key(), step));
  T sum = at::zeros({}, at::kDouble);
  double weight = 0;
  for (int index = 0; index < draw.microbatches; ++index) {
    Values values = draw.Data(step)(index);
    for (int layer = 0; layer < draw.layers.size(); ++layer) {
      values = whole.ForwardLayer(layer, values, module::DeriveSeed(step, index));
      // This throws for a view that autograd no longer allows to be used. Sending one is a use.
      for (const auto& [name, value] : values.named) value.grad_fn();
    }
    const Loss loss = SquaredError(values);
    sum = sum + loss.sum;
    weight += loss.weight;
  }
  if (sum.requires_grad()) (sum / weight).backward();
  Expected expected{.loss = sum.item<double>() / weight, .gradients = {}};
  for (const auto& item : whole.parameters()) {
    expected.gradients[item.key()] = GradientOf(*item);
    expected.squares += GradientOf(*item).square().sum().item<double>();
  }
  return expected;
}

void ExpectOnMesh(const Mesh& mesh, const Draw& draw, const std::vector<Expected>& steps) {
  ASSERT_OK_AND_ASSIGN(const auto pipeline,
                       Pipeline::Create(mesh, draw.layers, SquaredError, draw.options));
  const module::NamedTensors& parameters = pipeline->stack().parameters();
  for (int step = 0; step < kSteps; ++step) {
    for (const auto& item : parameters) item->requires_grad_(draw.Trains(item.key(), step));
    ASSERT_OK_AND_ASSIGN(const StepResult result,
                         pipeline->Step(draw.microbatches, draw.Data(step), {.seed = step}));
    const Expected& expected = steps[step];
    EXPECT_NEAR(result.loss, expected.loss, 1e-9 * (1 + expected.loss));
    EXPECT_NEAR(result.grad_norm, std::sqrt(expected.squares), 1e-9 * (1 + expected.squares));
    for (const auto& item : parameters) {
      EXPECT_TRUE(GradientOf(*item).allclose(expected.gradients.at(item.key()), 1e-8, 1e-10))
          << item.key() << " in step " << step;
    }
  }
}

const std::vector<std::pair<int, int>> kMeshes = {{1, 2}, {2, 1}, {3, 1}, {2, 2}};

class RandomModelsTest : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Meshes, RandomModelsTest, ::testing::Range(0, 4));

TEST_P(RandomModelsTest, GiveTheResultsOfPlainAutograd) {
  const char* asked = std::getenv("RANDOM_MODELS");
  const int models = (asked != nullptr ? std::stoi(asked) : 160) / 4;
  const auto [ranks, replicas] = kMeshes[GetParam()];
  testing::OnRanks(ranks * replicas,
                   [&, ranks = ranks](const World& world) {
                     ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, ranks));
                     int seed = GetParam();
                     for (int compared = 0, refused = 0; compared < models; seed += 4) {
                       const Draw draw(seed, ranks);
                       SCOPED_TRACE(draw.text);
                       std::vector<Expected> steps;
                       const absl::Status valid = base::Catching([&] {
                         for (int step = 0; step < kSteps; ++step)
                           steps.push_back(InOneProcess(draw, step));
                       });
                       if (valid.ok()) {
                         ASSERT_NO_FATAL_FAILURE(ExpectOnMesh(mesh, draw, steps));
                         ++compared;
                       } else {
                         ASSERT_THAT(std::string(valid.message()),
                                     ::testing::ContainsRegex("in-?place"));
                         ASSERT_LT(++refused, models + 10);
                       }
                     }
                   },
                   {.device = c10::kCPU, .timeout = absl::Seconds(120)});
}

}  // namespace
}  // namespace baton::dist
