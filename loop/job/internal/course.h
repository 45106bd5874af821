// A job's course from its start to its finish: when it steps, validates, logs, saves and stops.
//
// One call of `Step` does the following on every rank:
// 1. It closes the previous step (`EndStep`): it writes that step's logs, and starts its save if
//    one is due. These are left open until the next step or the finish begins, so that what a
//    callback or the user's loop adds in between is part of them.
// 2. The pipeline runs the forward and backward passes of all microbatches, and sums the loss, the
//    gradient norm and the votes over the ranks. A result that is not finite ends the job here.
// 3. It waits until a background save has copied the weights, calls `BeforeUpdate`, and updates the
//    parameters and their moving average.
// 4. It calls `AfterStep`, validates if that is due, calls `AfterSave` if a save has ended, and
//    calls the functions in `JobOptions::callbacks`.
//
// Every decision is made from numbers that are equal on all ranks. A signal, rank 0's clock and the
// end of a background save reach the other ranks as votes in the step's own all-reduce (see
// loop/internal/stop_vote.h).
//
// A pass through the model leaves each rank's random generators as its last layer did. So before
// the user's code runs again, they are seeded alike on all ranks, or put back as they were.
#ifndef BATON_LOOP_JOB_INTERNAL_COURSE_H_
#define BATON_LOOP_JOB_INTERNAL_COURSE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/loop/job/internal/callbacks.h"
#include "baton/loop/job/internal/logbook.h"
#include "baton/loop/job/internal/position.h"
#include "baton/loop/job/internal/run_folder.h"
#include "baton/loop/job/internal/run_length.h"
#include "baton/loop/job/internal/saver.h"
#include "baton/loop/job/internal/trainee.h"
#include "baton/loop/signals.h"

namespace baton::loop::internal {

// The methods are those of `Job`, which checks that they are called at the right time and catches
// what they throw.
class Course {
 public:
  // There is no `mesh` yet if the options have an `auto_layout`.
  Course(dist::World joined, std::optional<dist::Mesh> mesh, module::Layers layers,
         dist::LossFunction loss, OptimizerFactory make_optimizer, JobOptions options,
         RunFolder folder, Position position);
  Course(const Course&) = delete;
  Course& operator=(const Course&) = delete;
  ~Course() { Close(); }

  // Sets the job that the callbacks are given. Set it before each call.
  void set_job(Job& job) { job_ = &job; }

  absl::Status Start(const Data& training, const Data& validation);
  // Trains on `batch`, or on the training data if `batch` is null.
  absl::StatusOr<StepReport> Step(const Batch* batch);
  absl::StatusOr<Evaluation> Validate();
  absl::StatusOr<Evaluation> Evaluate(const Data& data);
  absl::Status Save();
  absl::Status Restore(const Position& position);
  absl::Status Finish();
  // Call after `Finish`. Returns a cancelled status if a signal cut the run short.
  absl::Status TakeInterruption();
  // Makes a save that is due, and returns once none is running.
  absl::Status CompleteSaves();
  // Like `CompleteSaves`, but also saves this step if it is the one to export.
  absl::Status SaveForExport();
  // Carries out `command` on this rank. Within a callback, it also reaches the other ranks.
  void Steer(const Command& command);

  // After an error: finishes a save that has begun, writes the logs, and lets go of the signals.
  void Close();

  bool done() const { return signal_ != 0 || finished(); }
  bool built() const { return trainee_ && trainee_->built(); }
  double learning_rate() const;
  int64_t exported_step() const;

  const dist::Group& world() const { return world_.group(); }
  const module::Layers& layers() const { return layers_; }
  const JobOptions& options() const { return options_; }
  const RunFolder& folder() const { return folder_; }
  const Position& position() const { return position_; }
  const Metrics& metrics() const { return metrics_; }
  std::optional<double> valid_loss() const { return valid_loss_; }
  Callbacks& callbacks() { return callbacks_; }
  // Null before `Start`.
  Trainee* trainee() { return trainee_ ? &*trainee_ : nullptr; }

 private:
  bool speaks() const { return options_.verbose && world().rank() == 0; }
  bool finished() const { return IsFinished(options_, position_); }
  Feed Cut(const Batches& batches, int64_t step, int64_t first, int64_t samples) const;
  std::optional<double> RateFor(int64_t samples) const;

  absl::Status TakeData(const Data& training, const Data& validation);
  void Seed(const char* purpose) const;
  absl::StatusOr<Layout> Plan();
  absl::Status Build();
  absl::Status BeginRecording();
  absl::StatusOr<StepReport> Learn(const Feed& feed);
  double Vote() const;
  bool ValidationIsDue(bool epoch_ended, bool run_ended) const;
  absl::Status Judge();
  absl::Status EndStep();
  absl::Status StartSaving(bool waited_for);
  absl::Status AwaitSave();
  void Log(const std::string& name, double value);
  void CarryOut(const Command& command);
  absl::Status Call(const char* event, bool patient,
                    absl::FunctionRef<absl::Status(Callback&)> call);

  const dist::World world_;
  std::optional<dist::Mesh> mesh_;
  const module::Layers layers_;
  const dist::LossFunction loss_;
  const OptimizerFactory make_optimizer_;
  JobOptions options_;
  const RunFolder folder_;
  Position position_;
  Callbacks callbacks_;
  Logbook logbook_;  // Open while `recording_`.
  Job* job_ = nullptr;
  Data training_;
  std::optional<Trainee> trainee_;
  std::optional<StopSignals> signals_;
  std::optional<Saver> saver_;

  // Whether logs and checkpoints are being written. False for a run that had already finished, and
  // after `Restore`, until a step is taken.
  bool recording_ = false;
  bool rewound_ = false;
  // True while a resume validates the step that it resumes from. That validation is not logged, and
  // goes to the callbacks only if `keep_best` needs a metric of theirs.
  bool revalidating_ = false;
  Metrics metrics_;
  std::optional<double> valid_loss_;
  bool validated_ = true;  // Whether this step needs no more validation.
  bool unsaved_ = false;
  bool save_due_ = false;
  bool saves_in_background_ = true;
  int64_t saving_ = 0;  // The step of a save that the callbacks have not been told of, or 0.
  bool saving_ended_ = false;
  absl::Time saved_at_;
  bool rate_scaled_ = false;
  int signal_ = 0;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_COURSE_H_
