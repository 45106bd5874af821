// What the module tools cost, on layers that compute nothing. `per_layer` should stay flat as a
// list grows, and `Sequential` is the peer.
#include <ATen/ops/ones.h>
#include <benchmark/benchmark.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include <memory>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "baton/base/trace.h"
#include "baton/module/hooked.h"
#include "baton/module/name_scope.h"
#include "baton/module/stack.h"
#include "baton/module/state_guard.h"

namespace baton::module {
namespace {

struct Down : torch::nn::Module {
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& x) { return {x, x}; }
};

struct Up : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x, const at::Tensor& /*skip*/) { return x; }
};

template <typename MakeLayer>
Stack Repeat(int64_t count, MakeLayer make) {
  Layers layers;
  for (int i = 0; i < count; ++i) layers.Add(absl::StrCat("h.", i), make);
  return Stack::Create(layers).value();
}

torch::nn::Identity Identity() { return {}; }

template <typename Fn>
void TimePerLayer(benchmark::State& state, Fn fn) {
  const at::Tensor x = at::ones(1);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(fn(x));
  state.counters["per_layer"] = benchmark::Counter(
      static_cast<double>(state.range(0)),
      benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert);
}

void TimeForward(benchmark::State& state, const Stack& stack) {
  TimePerLayer(state, [&](const at::Tensor& x) { return stack.Forward({.positional = {x}}); });
}

void Sequential(benchmark::State& state) {
  torch::nn::Sequential model;
  for (int i = 0; i < state.range(0); ++i) model->push_back(Identity());
  TimePerLayer(state, [&](const at::Tensor& x) { return model->forward(x); });
}
BENCHMARK(Sequential)->Arg(16)->Arg(4096);

void SequentialOfWrappers(benchmark::State& state) {
  torch::nn::Sequential model;
  for (int i = 0; i < state.range(0); ++i) model->push_back(WithHooks("layer", Identity()));
  TimePerLayer(state, [&](const at::Tensor& x) { return model->forward(x); });
}
BENCHMARK(SequentialOfWrappers)->Arg(16)->Arg(4096);

void List(benchmark::State& state) { TimeForward(state, Repeat(state.range(0), Identity)); }
BENCHMARK(List)->Arg(16)->Arg(4096);

void ListWithSkips(benchmark::State& state) {
  Layers layers;
  for (int64_t i = 0; i < state.range(0) / 2; ++i) {
    layers.Add(absl::StrCat("down.", i), [] { return std::make_shared<Down>(); },
               {.writes = {absl::StrCat(i)}});
  }
  for (int64_t i = state.range(0) / 2 - 1; i >= 0; --i) {
    layers.Add(absl::StrCat("up.", i), [] { return std::make_shared<Up>(); },
               {.reads = {absl::StrCat(i)}});
  }
  TimeForward(state, Stack::Create(layers).value());
}
BENCHMARK(ListWithSkips)->Arg(16)->Arg(4096);

void ListWithAHookOnEachLayer(benchmark::State& state) {
  const Stack stack = Repeat(state.range(0), Identity);
  for (int i = 0; i < state.range(0); ++i) {
    stack.hooks().After(stack.layers().name(i), [](const std::string&, Values&) {}).Release();
  }
  TimeForward(state, stack);
}
BENCHMARK(ListWithAHookOnEachLayer)->Arg(16)->Arg(4096);

void ListWithNameScopes(benchmark::State& state) {
  const Stack stack = Repeat(state.range(0), Identity);
  const HookHandle names = AddNameScopes(stack.hooks());
  TimeForward(state, stack);
}
BENCHMARK(ListWithNameScopes)->Arg(16)->Arg(4096);

void SnapshotAndCheck(benchmark::State& state) {
  const Stack stack = Repeat(state.range(0), [] { return torch::nn::Linear(1, 1); });
  TimePerLayer(state, [&](const at::Tensor&) { return StateGuard(stack).Check(); });
}
BENCHMARK(SnapshotAndCheck)->Arg(16)->Arg(4096);

void TraceScopeOff(benchmark::State& state) {
  for ([[maybe_unused]] auto iteration : state) const base::TraceScope scope("scope");
}
BENCHMARK(TraceScopeOff);

void TraceScopeOn(benchmark::State& state) {
  base::StartTracing();
  for ([[maybe_unused]] auto iteration : state) const base::TraceScope scope("scope");
  base::StopTracing(0);
}
BENCHMARK(TraceScopeOn)->Iterations(100'000);

}  // namespace
}  // namespace baton::module

BENCHMARK_MAIN();
