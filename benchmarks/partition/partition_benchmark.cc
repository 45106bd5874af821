// How long partitioning, planning and searching take, each beside its goal.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <random>
#include <vector>

#include "baton/benchmarks/partition/model_shapes.h"
#include "baton/partition/partition.h"
#include "baton/partition/planner.h"
#include "baton/partition/search.h"

namespace baton::partition {
namespace {

template <typename Cost>
void BalanceMillionLayers(benchmark::State& state) {
  std::mt19937 random(1);
  std::vector<Cost> costs(1'000'000);
  for (Cost& cost : costs) cost = static_cast<Cost>(random() % 100'000) / 7;
  for (auto _ : state) benchmark::DoNotOptimize(Balanced(costs, 1024).value());
  state.SetLabel("1,024 stages; goal 50 ms");
}
BENCHMARK(BalanceMillionLayers<int64_t>)->Unit(benchmark::kMillisecond);
BENCHMARK(BalanceMillionLayers<double>)->Unit(benchmark::kMillisecond);

void Plan128Layers(benchmark::State& state) {
  Profile profile = ProfileOf({{126, 4096, 32, 8, 128, 14336, true, 128256, false}, 2048, 1});
  // Measured times differ from layer to layer, which gives the search more to do.
  std::mt19937 random(1);
  for (LayerProfile& layer : profile.layers)
    layer.forward *= 1 + static_cast<double>(random() % 100) / 1000;
  PlanOptions options = {.ranks = 32, .microbatches = 256};
  if (state.range(0) > 0) options.memory_cap = state.range(0) << 30;
  for (auto _ : state) benchmark::DoNotOptimize(MakePlan(profile, options).value());
  state.SetLabel("32 ranks, 256 microbatches; goal 1000 ms");
}
BENCHMARK(Plan128Layers)->ArgName("cap_GiB")->Arg(0)->Arg(48)->Unit(benchmark::kMillisecond);

void SearchZeroBubble(benchmark::State& state) {
  const std::vector<StageCost> costs(32, {.forward = 10419,
                                          .input = 10207,
                                          .weight = 7715,
                                          .transfer = 408,
                                          .activation_bytes = 2,
                                          .freed_by_input_bytes = 1});
  for (auto _ : state)
    benchmark::DoNotOptimize(
        SearchSchedule(costs, {.microbatches = 96, .memory_cap = 128}).value());
  state.SetLabel("32 ranks, 96 microbatches");
}
BENCHMARK(SearchZeroBubble)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace baton::partition

BENCHMARK_MAIN();
