// Writes a run of 5 steps, and then its resumption after step 3, for tensorboard_test.py to read.
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include <cmath>
#include <cstdint>
#include <string>

#include "absl/status/status_macros.h"
#include "baton/base/command_line.h"
#include "baton/loop/loop.h"
#include "baton/loop/tracker.h"

namespace baton::loop {
namespace {

absl::Status Run(const std::string& folder, int64_t after, int64_t count, double factor) {
  ABSL_ASSIGN_OR_RETURN(
      const auto tracker,
      Tracker::Create({.folder = folder, .step = after, .console = false, .histogram_buckets = 8}));
  const Namespace names(*tracker, "train");
  Loop loop(*tracker, {.count = count, .write_every = 1});
  for (const int64_t step : loop) {
    tracker->Add("loss", factor * static_cast<double>(step));
    tracker->Add("naïve\xff", NAN);
    tracker->AddHistogram("squares", at::arange(-10, 90).square().mul(step).sub(50));
    tracker->AddHistogram("constant", at::full({3}, 2.5));
  }
  return loop.status();
}

}  // namespace
}  // namespace baton::loop

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  absl::Status status = baton::loop::Run(argv[1], 0, 5, 0.5);
  status.Update(baton::loop::Run(argv[1], 3, 1, -1));
  return baton::base::Report("write_events", status);
}
