// One layer, built alone with its inputs, to be measured.
#ifndef BATON_DIST_PIPELINE_INTERNAL_PROBE_H_
#define BATON_DIST_PIPELINE_INTERNAL_PROBE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/checkpoint/mode.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/stack.h"

namespace baton::dist::internal {

// Waits until `device` is idle, and returns the seconds since an arbitrary moment. On a CPU with
// one thread it counts only that thread's time, which other processes do not disturb.
double DeviceClock(c10::Device device);
// The seconds that `DeviceClock` adds on the calling thread.
double& ClockOffset();

class Probe {
 public:
  using Gauge = std::function<std::pair<int64_t, int64_t>()>;  // As `MemoryGauge` in profile.h.

  struct Trial {
    double forward = 0;
    double input = 0;  // All of backward, unless it is split.
    double weight = 0;
    int64_t saved_bytes = 0;
    // With a gauge: how far memory rose at its peak, and how far it stood raised between I and W.
    int64_t peak_bytes = 0;
    int64_t bytes_after_input = 0;
  };

  // Calls `measure` for each layer in turn, but `copy` for one that is like an earlier one. For
  // `twins`, see profile.h.
  static absl::Status ForEach(const module::Layers& layers, const LossFunction& loss,
                              const module::Values& microbatch, c10::Device device,
                              std::optional<at::ScalarType> autocast, std::map<int, int>& twins,
                              absl::FunctionRef<void(int layer, Probe&)> measure,
                              absl::FunctionRef<void(int layer, int like)> copy);

  // Runs a few trials, fewer for an expensive layer, and returns the shortest time of each pass.
  Trial Measure(checkpoint::Mode mode, bool split, const Gauge& gauge = {});

  // The seconds of one streaming pass over a parameter and its gradient.
  double TimeStreaming(const at::Tensor& parameter) const;

  const module::Stack& stack() const { return stack_; }
  // The bytes of the layer's outputs in the last trial.
  int64_t output_bytes() const { return output_bytes_; }

 private:
  Probe(module::Stack stack, int layer, const LossFunction* loss, module::Values inputs,
        std::optional<at::ScalarType> autocast);

  Trial Run(checkpoint::Mode mode, bool split, bool count, const Gauge& gauge = {});
  module::Values Forward(checkpoint::Mode mode, module::Values values) const;

  module::Stack stack_;
  int layer_;
  const LossFunction* loss_;  // For the last layer.
  module::Values inputs_;
  std::optional<at::ScalarType> autocast_;
  std::vector<std::unique_ptr<module::GradientSink>> sinks_;
  module::Values outputs_;
  int64_t output_bytes_ = 0;
  int64_t saved_bytes_ = 0;
  std::optional<checkpoint::Mode> warm_for_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_PROBE_H_
