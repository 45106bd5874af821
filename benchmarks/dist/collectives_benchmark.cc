// Collectives and transfers between two processes on this machine.

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <functional>
#include <string>

#include "baton/dist/main.h"
#include "benchmark/benchmark.h"

namespace baton::dist {
namespace {

class Silent : public benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

void Register(const std::string& name, const std::function<absl::Status(const at::Tensor&)>& call) {
  for (const int64_t bytes : {4 << 10, 1 << 20, 64 << 20}) {
    benchmark::RegisterBenchmark(name,
                                 [call](benchmark::State& state) {
                                   const at::Tensor tensor = at::zeros(state.range(0) / 4);
                                   absl::Status status = call(tensor);
                                   for ([[maybe_unused]] auto iteration : state)
                                     status.Update(call(tensor));
                                   if (!status.ok()) state.SkipWithError(status.ToString());
                                   state.SetBytesProcessed(state.iterations() * state.range(0));
                                 })
        ->Arg(bytes)
        ->Iterations(bytes > 1 << 20 ? 8 : 200)  // Both ranks must make as many calls.
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

absl::Status RunAll(const World& world) {
  at::set_num_threads(1);
  const Group& group = world.group();
  Register("AllReduce", [&](const at::Tensor& tensor) { return group.AllReduce(tensor); });
  Register("Broadcast", [&](const at::Tensor& tensor) { return group.Broadcast(tensor, 0); });
  Register("AllGather", [&](const at::Tensor& tensor) {
    const at::Tensor all = tensor.view({group.size(), -1});
    return group.AllGather(all, all[group.rank()]);
  });
  Register("Send", [&](const at::Tensor& tensor) {
    return group.rank() == 0 ? group.Send(tensor, 1) : group.Receive(tensor, 0);
  });
  Silent silent;
  benchmark::RunSpecifiedBenchmarks(world.rank() == 0 ? nullptr : &silent);
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::dist

int main(int argc, char** argv) {
  return baton::dist::Main(argc, argv, 2, {.device = c10::kCPU}, [&](const auto& world) {
    benchmark::Initialize(&argc, argv);
    return baton::dist::RunAll(world);
  });
}
