// Runs a step function over epochs of training and validation batches.
//
//   Trainer<Batch> trainer(tracker, [&](const Batch& batch, const BatchIndex& index) {
//     return Step(batch, /*learn=*/CurrentModes().train);
//   }, {.epochs = 10});
//   trainer.SetTrainingData(*loader);
//   return trainer.Run();
//
// Training runs in the tracker's namespace "train" with the modes `train` and `optimize` on.
// Validation and sampling run in "valid" and "sample" with both off. supervised.h has a ready step.
#ifndef BATON_LOOP_TRAINER_H_
#define BATON_LOOP_TRAINER_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "baton/loop/loader.h"
#include "baton/loop/metrics.h"
#include "baton/loop/reduce.h"
#include "baton/loop/signals.h"
#include "baton/loop/tracker.h"

namespace baton::loop {

// A batch's place in its epoch.
struct BatchIndex {
  int64_t position = 0;  // From 0.
  int64_t total = 1;

  bool is_last() const { return position + 1 == total; }
  // The share of the epoch that is done after this batch.
  double progress() const { return static_cast<double>(position + 1) / static_cast<double>(total); }
  // True for every `interval`th batch and the last one. Never for an interval of 0 or less.
  bool is_interval(int64_t interval) const {
    return interval > 0 && (is_last() || (position + 1) % interval == 0);
  }
};

// How far a trainer has come. All are counts of what is done, the last three within the epoch.
struct TrainerPosition {
  int64_t epochs = 0;
  int64_t iterations = 0;
  int64_t training_batches = 0;
  int64_t validation_batches = 0;

  bool operator==(const TrainerPosition&) const = default;
};

struct TrainerOptions {
  int64_t epochs = 1;
  // An epoch is this many rounds of sampling, a share of the training batches and a share of the
  // validation batches. With more rounds than batches, some shares are empty.
  int64_t inner_iterations = 1;
  // Where a stopped run had come. The batches before it are loaded and skipped.
  TrainerPosition start;
  // They must outlive the trainer. In a resumed epoch they see only the batches that are left.
  std::vector<Metric*> metrics;

  // Each of these is optional. Epochs count from 0. `start_epoch` runs before the loaders begin,
  // also for a resumed epoch, so it is the place to seed a shuffle. In `end_epoch` the position is
  // already the next epoch's start, so it is a place to save.
  std::function<absl::Status(int64_t epoch)> start_epoch;
  std::function<absl::Status()> sample;
  std::function<absl::Status(int64_t epoch)> end_epoch;

  SignalOptions signals;
  // With several ranks: for metrics, and so that all stop after the same batch. Each must have as
  // many training batches as the others. Validation then stops only at the end of a share.
  Reduce reduce;
  // The trainer stops only after training batches that are at this interval.
  int64_t stop_every = 1;
};

namespace internal {

// All of a trainer that does not depend on the type of its batches.
class Epochs {
 public:
  // Runs to the end of the last epoch, and returns the first error or exception, or
  // `base::StoppedBySignal`. It may be called again to go on. After a signal its handlers stay
  // until then, or until the trainer is destroyed, to cover a save. No training batches are an
  // error; no validation batches are not.
  absl::Status Run();

  const TrainerPosition& position() const { return position_; }

 protected:
  using ErasedStep = std::function<absl::Status(Source&, const BatchIndex&)>;

  Epochs(Tracker& tracker, ErasedStep step, TrainerOptions options);

  void SetData(Phase phase, std::unique_ptr<Source> source);

 private:
  struct Pass {
    std::unique_ptr<Source> source;
    std::unique_ptr<Source> replacement;
    int64_t total = 0;
    int64_t fetched = 0;
  };

  Pass& PassOf(Phase phase) { return passes_[phase == Phase::kTraining ? 0 : 1]; }
  int64_t& Done(Phase phase);
  int64_t ShareStart(Phase phase, int64_t iteration);
  void SetPhase(Phase phase);

  absl::Status RunEpochs();
  absl::Status StartEpoch();
  absl::Status BeginPass(Phase phase);
  absl::Status CheckLengths();
  absl::Status RunIteration();
  absl::Status RunShare(Phase phase);
  absl::Status RunBatch(Phase phase);
  absl::Status EndEpoch();
  absl::Status StopIfAsked();

  Tracker& tracker_;
  const ErasedStep step_;
  const TrainerOptions options_;
  TrainerPosition position_;
  bool in_epoch_ = false;
  std::array<Pass, 2> passes_;
  std::optional<StopSignals> signals_;
};

}  // namespace internal

// `Run` and `position` are described just above.
template <typename Batch>
class Trainer : public internal::Epochs {
 public:
  // The step advances the tracker's global step. Metrics are written after each share of batches.
  using Step = std::function<absl::Status(const Batch&, const BatchIndex&)>;

  Trainer(Tracker& tracker, Step step, TrainerOptions options = {})
      : Epochs(
            tracker,
            [step = std::move(step)](internal::Source& source, const BatchIndex& index) {
              return step(static_cast<internal::SourceOf<Batch>&>(source).Current(), index);
            },
            std::move(options)) {}

  // May be called from a callback or a step. A new loader takes over at the next epoch, or in this
  // one if it is set from `start_epoch` or the epoch's first `sample`.
  void SetTrainingData(Loader<Batch> data) { SetData(Phase::kTraining, std::move(data.source_)); }
  void SetValidationData(Loader<Batch> data) {
    SetData(Phase::kValidation, std::move(data.source_));
  }
};

}  // namespace baton::loop

#endif  // BATON_LOOP_TRAINER_H_
