// Metrics that accumulate over an epoch, separately for training and validation.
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

// The part of an epoch that a trainer is running.
enum class Phase { kTraining, kValidation, kSampling };

// The interface of a metric in `TrainerOptions::metrics`. The trainer sets the phase before it
// calls a step or one of these methods.
class Metric {
 public:
  virtual ~Metric() = default;

  // Resets the metric. Called once for each phase at the start of an epoch.
  virtual void StartEpoch() = 0;
  // Adds the epoch's result to `tracker`. Called on every rank, for training and then for
  // validation, within that phase's namespace. An error, such as that of `reduce`, ends the run.
  virtual absl::Status EndEpoch(Tracker& tracker, const Reduce& reduce) = 0;

  Phase phase() const { return phase_; }
  void set_phase(Phase phase) { phase_ = phase; }

 private:
  Phase phase_ = Phase::kTraining;
};

// A base class for metrics that keep a separate `State` for each phase, reset at every epoch.
template <typename State>
class MetricWith : public Metric {
 public:
  void StartEpoch() override { state() = State(); }

 protected:
  // The state of the current phase.
  State& state() { return states_[static_cast<size_t>(phase())]; }

 private:
  std::array<State, 3> states_{};
};

// A weighted mean over all ranks. An epoch whose total weight is 0 reports no value.
class Mean : public MetricWith<module::internal::WeightedSum> {
 public:
  explicit Mean(std::string name) : name_(std::move(name)) {}

  // Adds `value` to the mean without waiting for its device. Throws unless it has one element.
  void Add(const at::Tensor& value, double weight = 1) { state().Add(value, weight); }
  void Add(double value, double weight = 1) { state().Add(value, weight); }

  absl::Status EndEpoch(Tracker& tracker, const Reduce& reduce) override;

 private:
  std::string name_;
};

// The fraction of targets, over all ranks, whose class has the highest score. Targets equal to
// `ignore_index` do not count.
class Accuracy : public MetricWith<module::internal::WeightedSum> {
 public:
  explicit Accuracy(std::string name = "accuracy", int64_t ignore_index = -100)
      : name_(std::move(name)), ignore_index_(ignore_index) {}

  // Counts a batch. As for cross-entropy, `scores` is [N, classes, ...] and `targets` is [N, ...].
  // Throws on other shapes.
  void Add(const at::Tensor& scores, const at::Tensor& targets);

  absl::Status EndEpoch(Tracker& tracker, const Reduce& reduce) override;

 private:
  std::string name_;
  int64_t ignore_index_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_METRICS_H_
