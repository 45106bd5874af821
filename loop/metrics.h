// Figures that build up over an epoch, apart for training and validation.
//
//   Accuracy accuracy;
//   Trainer<Batch> trainer(tracker, step, {.metrics = {&accuracy}});
//   accuracy.Add(logits, labels);  // In the step. Gives "train/accuracy" and "valid/accuracy".
#ifndef BATON_LOOP_METRICS_H_
#define BATON_LOOP_METRICS_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "baton/loop/reduce.h"
#include "baton/loop/tracker.h"
#include "baton/module/internal/sums.h"

namespace baton::loop {

enum class Phase { kTraining, kValidation, kSampling };

// A trainer sets the phase before it calls a step or these methods.
class Metric {
 public:
  virtual ~Metric() = default;

  // Called for each phase.
  virtual void StartEpoch() = 0;
  // Called on every rank for training and then validation, within the phase's namespace.
  virtual absl::Status EndEpoch(Tracker& tracker, const Reduce& reduce) = 0;

  Phase phase() const { return phase_; }
  void set_phase(Phase phase) { phase_ = phase; }

 private:
  Phase phase_ = Phase::kTraining;
};

// A metric with a `State` for each phase, which every epoch starts afresh.
template <typename State>
class MetricWith : public Metric {
 public:
  void StartEpoch() override { state() = State(); }

 protected:
  State& state() { return states_[static_cast<size_t>(phase())]; }

 private:
  std::array<State, 3> states_{};
};

// A weighted mean over all ranks. An epoch with no weight gives no figure.
class Mean : public MetricWith<module::internal::WeightedSum> {
 public:
  explicit Mean(std::string name) : name_(std::move(name)) {}

  // Waits for no device. Throws unless `value` has one element.
  void Add(const at::Tensor& value, double weight = 1) { state().Add(value, weight); }
  void Add(double value, double weight = 1) { state().Add(value, weight); }

  absl::Status EndEpoch(Tracker& tracker, const Reduce& reduce) override;

 private:
  std::string name_;
};

// The share of targets, over all ranks, whose class has the highest score.
class Accuracy : public MetricWith<module::internal::WeightedSum> {
 public:
  explicit Accuracy(std::string name = "accuracy", int64_t ignore_index = -100)
      : name_(std::move(name)), ignore_index_(ignore_index) {}

  // Shapes are cross-entropy's: [N, classes, ...] and [N, ...]. Throws on others.
  void Add(const at::Tensor& scores, const at::Tensor& targets);

  absl::Status EndEpoch(Tracker& tracker, const Reduce& reduce) override;

 private:
  std::string name_;
  int64_t ignore_index_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_METRICS_H_
