// Runs a step function over epochs of training and validation batches.
//
//   Trainer<Batch> trainer(tracker, [&](const Batch& batch, const BatchIndex& index) {
//     return Step(batch, /*learn=*/CurrentModes().train);
//   }, {.epochs = 10});
//   trainer.SetTrainingData(*loader);
//   return trainer.Run();
//
// Training runs in the tracker's namespace "train" with the modes `train` and `optimize` on.
// Validation and sampling run in "valid" and "sample" with both off. supervised.h has a ready-made
// step function.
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
  int64_t position = 0;  // Counted from 0.
  int64_t total = 1;

  bool is_last() const { return position + 1 == total; }
  // The fraction of the epoch that is done after this batch.
  double progress() const { return static_cast<double>(position + 1) / static_cast<double>(total); }
  // True for every `interval`th batch and the last one. Never for an interval of 0 or less.
  bool is_interval(int64_t interval) const {
    return interval > 0 && (is_last() || (position + 1) % interval == 0);
  }
};

// How far a trainer has come. Each field counts completed work: whole epochs, and then the inner
// iterations and batches of the current epoch.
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
  // The position to resume from, as a stopped run's `position()` gave it. The epoch's batches
  // before it are loaded and skipped.
  TrainerPosition start;
  // Metrics to reset and report in every epoch. They must outlive the trainer. In a resumed epoch
  // they see only the batches that are left.
  std::vector<Metric*> metrics;

  // Optional callbacks, whose errors end the run. Epochs count from 0.
  // - `start_epoch` runs before the loaders begin, also in a resumed epoch, so it is the place to
  //   seed a shuffle.
  // - `sample` runs at the start of each inner iteration.
  // - `end_epoch` runs when the position is already the next epoch's start, so it is a place to
  //   save.
  std::function<absl::Status(int64_t epoch)> start_epoch;
  std::function<absl::Status()> sample;
  std::function<absl::Status(int64_t epoch)> end_epoch;

  SignalOptions signals;
  // Set this with several ranks, so that metrics cover them all and all stop after the same batch.
  // Every rank must have equally many training batches. Validation then stops only at the end of a
  // share.
  Reduce reduce;
  // A signal stops the trainer only when the epoch's count of training batches is a multiple of
  // this, or is complete.
  int64_t stop_every = 1;
};

namespace internal {

// The part of a trainer that does not depend on the type of its batches.
class Epochs {
 public:
  // Runs to the end of the last epoch. With `reduce`, every rank must call it. It may be called
  // again to go on after a stop. After a signal, the handlers stay installed until that call, or
  // until the trainer is destroyed, so that they also protect a save.
  //
  // Returns the first error:
  // - cancelled (`base::StoppedBySignal`) after a signal;
  // - invalid argument for bad options or a negative length;
  // - failed precondition if there are no training batches (validation batches are optional), if
  //   the ranks' counts of them differ, if a loader does not match its length, or if `start` does
  //   not fit the data;
  // - that of a step, callback, metric, reduction or write. An exception becomes a status.
  absl::Status Run();

  // How far the trainer has come. Pass it as `TrainerOptions::start` to resume.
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

// Runs epochs over batches of type `Batch`. It inherits `Run` and `position`, which are described
// in `internal::Epochs` above.
template <typename Batch>
class Trainer : public internal::Epochs {
 public:
  // Processes one training or validation batch. Advancing the tracker's global step is up to this
  // function. The trainer writes metrics after each share of batches.
  using Step = std::function<absl::Status(const Batch&, const BatchIndex&)>;

  // `tracker` must outlive the trainer.
  Trainer(Tracker& tracker, Step step, TrainerOptions options = {})
      : Epochs(
            tracker,
            [step = std::move(step)](internal::Source& source, const BatchIndex& index) {
              return step(static_cast<internal::SourceOf<Batch>&>(source).Current(), index);
            },
            std::move(options)) {}

  // Set the training or validation data. Both may be called from a callback or a step. A new loader
  // takes over at the next epoch, or in the current one if it is set from `start_epoch` or the
  // epoch's first `sample`.
  void SetTrainingData(Loader<Batch> data) { SetData(Phase::kTraining, std::move(data.source_)); }
  void SetValidationData(Loader<Batch> data) {
    SetData(Phase::kValidation, std::move(data.source_));
  }
};

}  // namespace baton::loop

#endif  // BATON_LOOP_TRAINER_H_
