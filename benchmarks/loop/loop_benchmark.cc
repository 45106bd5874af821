// What the loop, the trainer and the tracker add to a step that does nothing. Each iteration is one
// step; the target between writes is under 2 µs.
#include <ATen/ops/ones.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "baton/loop/loop.h"
#include "baton/loop/tracker.h"
#include "baton/loop/trainer.h"
#include "benchmark/benchmark.h"

namespace baton::loop {
namespace {

// A tracker with every output on.
class Tracked : public benchmark::Fixture {
 public:
  void SetUp(benchmark::State& /*state*/) override {
    console_ = open("/dev/null", O_WRONLY | O_CLOEXEC);
    tracker_ = Tracker::Create({.folder = folder_, .progress = {.fd = console_}}).value();
    loss_ = at::ones({}).requires_grad_().mul(2);
  }

  void TearDown(benchmark::State& /*state*/) override {
    tracker_.reset();
    close(console_);
    std::filesystem::remove_all(folder_);
  }

 protected:
  void AddThreeScalars() {
    tracker_->Add("loss", loss_);
    tracker_->Add("lr", 1e-3);
    tracker_->Add("tokens", 4096);
  }

  void RunLoop(benchmark::State& state, int64_t write_every, bool add) {
    const Namespace names(*tracker_, "train");
    while (state.KeepRunningBatch(state.max_iterations)) {
      Loop loop(*tracker_, {.count = state.max_iterations, .write_every = write_every});
      for (int64_t step : loop) {
        benchmark::DoNotOptimize(step);
        if (add) AddThreeScalars();
      }
      if (!loop.status().ok()) state.SkipWithError(loop.status().ToString());
    }
  }

  const std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / absl::StrCat("baton-loop-benchmark-", getpid());
  int console_ = -1;
  std::unique_ptr<Tracker> tracker_;
  at::Tensor loss_;
};

BENCHMARK_F(Tracked, LoopAlone)(benchmark::State& state) { RunLoop(state, 0, false); }

BENCHMARK_F(Tracked, LoopWithThreeScalars)(benchmark::State& state) { RunLoop(state, 0, true); }

BENCHMARK_F(Tracked, TrainerWithThreeScalars)(benchmark::State& state) {
  while (state.KeepRunningBatch(state.max_iterations)) {
    Trainer<int64_t> trainer(*tracker_, [&](int64_t /*batch*/, const BatchIndex& /*index*/) {
      tracker_->Advance(1);
      AddThreeScalars();
      return absl::OkStatus();
    });
    trainer.SetTrainingData(std::views::iota(int64_t{0}, int64_t{state.max_iterations}));
    if (const absl::Status status = trainer.Run(); !status.ok()) {
      state.SkipWithError(status.ToString());
    }
  }
}

BENCHMARK_F(Tracked, LoopThatWritesEveryStep)(benchmark::State& state) { RunLoop(state, 1, true); }

}  // namespace
}  // namespace baton::loop

BENCHMARK_MAIN();
