// What recomputation costs beyond the arithmetic, on tensors too small to matter, and the planner.
#include <ATen/ops/ones.h>

#include <cstdint>
#include <string>
#include <vector>

#include "baton/checkpoint/planner.h"
#include "baton/checkpoint/recompute.h"
#include "benchmark/benchmark.h"

namespace baton::checkpoint {
namespace {

void TwentyTinyOps(benchmark::State& state) {
  const RecomputeOptions options = {.mode = kModes[state.range(0)]};
  const at::Tensor w = at::ones({4, 4}).requires_grad_();
  const auto fn = [w](at::Tensor x) {
    for (int i = 0; i < 10; ++i) x = x.mm(w).sin();
    return x.sum();
  };
  for (auto unused : state) RecomputeWith(options, fn, w).backward();
  state.SetLabel(std::string(ToString(options.mode)));
}
BENCHMARK(TwentyTinyOps)->DenseRange(0, 2)->Unit(benchmark::kMicrosecond);

void PlanLayers(benchmark::State& state) {
  std::vector<LayerCosts> layers(state.range(0));
  for (int i = 0; i < std::ssize(layers); ++i) {
    const int64_t unit = 1000 + 100 * (i % 4);
    layers[i] = {.none = {0, 16 * unit},
                 .selective = {1 + 0.01 * (i % 7), 9 * unit},
                 .full = {10 + 0.1 * (i % 5), unit}};
  }
  for (auto unused : state)
    benchmark::DoNotOptimize(PlanRecomputation(layers, 8000 * state.range(0)));
}
BENCHMARK(PlanLayers)->Arg(24)->Arg(128)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace baton::checkpoint

BENCHMARK_MAIN();
