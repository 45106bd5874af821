// Trains a list of layers on any layout of ranks. A job plans the layout, and logs, saves and
// resumes the run.
//
//   ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, layers, loss, make_optimizer,
//       {.pipeline = 2, .out = "runs/a", .epochs = 20, .keep_best = "valid_loss", .patience = 3}));
//   return job.Run(training, validation);
//
// A plain module is a list of one layer with an empty name.
//
// Every rank must make the same calls in the same order, except for accessors and where a comment
// says otherwise. A call at the wrong time is a failed-precondition error, and leaves the job
// usable. A bad argument also leaves it usable, unless it is given to `Start` or `Run`. After an
// error in building, training, evaluating or saving, the job cannot go on, but its checkpoints stay
// sound. An exception from the model, the loss or the data is returned as a status, usually an
// internal error.
//
// For how it works, see internal/course.h (a step), internal/saver.h (saving and resuming) and
// internal/auto_layout.h (the automatic layout).
#ifndef BATON_LOOP_JOB_JOB_H_
#define BATON_LOOP_JOB_JOB_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/dist/world.h"
#include "baton/loop/job/callback.h"
#include "baton/loop/job/data.h"
#include "baton/loop/job/options.h"
#include "baton/module/layers.h"
#include "baton/serialization/value.h"

namespace baton::loop {

// One training run, as one rank sees it.
class Job {
 public:
  // Locks the run's folder, and finds its newest sound checkpoint. The model is not built until
  // `Start` or `Run`.
  //
  // Errors:
  // - invalid argument for bad options or layers, a null `loss` or `make_optimizer`, or a layout
  //   that does not fit the layers or the ranks;
  // - failed precondition if the ranks' options differ, another job has the folder, the folder
  //   holds no run but files that the job would replace, or the checkpoint was made with other
  //   `settings`, another `seed` or a newer format;
  // - not found if this rank cannot see the folder;
  // - the newest checkpoint's error if all checkpoints are damaged.
  static absl::StatusOr<Job> Create(const dist::World& world, module::Layers layers,
                                    dist::LossFunction loss, OptimizerFactory make_optimizer,
                                    JobOptions options);
  Job(Job&&) noexcept;
  Job& operator=(Job&&) noexcept;
  ~Job();

  // Adds a callback. It must be added before `Start` or `Run`. Callbacks are called in the order in
  // which they were added, and their state is saved under their names. Returns an invalid-argument
  // error if `callback` is null or `name` is taken.
  absl::Status AddCallback(std::string name, std::shared_ptr<Callback> callback);

  // Trains to the end: calls `Start`, `Step` until `done`, and `Finish`, and returns their first
  // error. Call it only once. After SIGINT or SIGTERM on any rank, all ranks stop after the same
  // step, save, and return a cancelled status.
  absl::Status Run(const Data& training, const Data& validation = {});
  absl::Status Run(const Batches& batches);

  // The methods from here to `Finish` are the parts of `Run`, for a loop of your own. Of these,
  // callbacks may call only `done`, `Evaluate` and `Predict`. `Start` must come first, and `Step`,
  // `Save` and `Finish` cannot follow `Finish` without a `Restore`.
  //
  // `Start`, `Step` and `Restore` leave LibTorch's generators seeded from `seed` and the step, so a
  // batch that is drawn from them is the same on every rank and layout, and after a resume.

  // Plans the layout, builds the model, and loads the checkpoint or the initial weights. Call it
  // only once. `validation`, if given, replaces the options' `valid_batches` and `valid_samples`.
  // From here until `Finish`, SIGINT and SIGTERM are recorded, and the `Step` that notices one
  // makes the job `done`.
  //
  // Errors include:
  // - invalid argument if `training` is null, `epochs` is set and `training` has no size, or
  //   `keep_best` is set and there is no validation data;
  // - failed precondition if the ranks' data sizes or callbacks differ, or the checkpoint or `init`
  //   does not fit the model, the optimizer or `keep_best`;
  // - resource exhausted if no plan fits the memory budget or cap.
  absl::Status Start(const Data& training, const Data& validation = {});

  // Takes one optimizer step on the next batch of the training data, or on `batch`, whose tensors
  // have the samples along their first dimension and are the same on every rank. It validates and
  // saves as the options ask. A loss or gradient that is not finite is an internal error, and that
  // step is neither applied nor saved. A `batch` that has no samples or lacks one of `inputs` is an
  // internal error too, but leaves the job usable. `Step` trains on past the run's end, so check
  // `done` first.
  absl::StatusOr<StepReport> Step();
  absl::StatusOr<StepReport> Step(const Batch& batch);

  // Whether the run has reached its end, stopped early, had a signal, or failed.
  bool done() const;

  // Evaluates the validation data now. The first validation after a step is logged, goes to the
  // callbacks, and counts for `keep_best` and `patience`. Returns a failed-precondition error if
  // the job has no validation data.
  absl::StatusOr<Evaluation> Validate();

  // Returns the loss, metrics and predictions over all of `data`, with no other effect. Returns an
  // invalid-argument error unless `data` has batches and a size from 1 to 2^31 - 1.
  absl::StatusOr<Evaluation> Evaluate(const Data& data);

  // Runs `batch` as one microbatch in evaluation mode, and returns the last layer's outputs on
  // every rank. Returns an internal error if `batch` lacks one of `inputs`.
  absl::StatusOr<module::Values> Predict(const Batch& batch);

  // Saves this step, and returns once the checkpoint is durable. Before the first step there is
  // nothing to save. Returns the error of a failed write, or an internal error if a trained
  // parameter or its optimizer state is not finite.
  absl::Status Save();

  // Goes back to this run's checkpoint of `step`, and builds a new `pipeline`. It may also be
  // called after `Finish`. The next `Step` deletes the later checkpoints and metrics. Until then
  // nothing is written. Returns a not-found error if `step` has no checkpoint.
  absl::Status Restore(int64_t step);

  // Ends the run: validates and saves this step, unless that has been done. The model then holds
  // the weights that `Export` writes, perhaps in a new `pipeline`. If a signal cut the run short,
  // it only saves, and returns a cancelled status (`base::StoppedBySignal`).
  absl::Status Finish();

  // The methods from here to `SetTrainable` steer the run. Within a callback, one rank's call acts
  // on all ranks, and the lowest rank wins a conflict. Elsewhere every rank must make the call.

  // Ends the run after this step, and marks it as finished. A resume trains further only if its
  // options ask for a longer run.
  void Stop();

  // Saves this step in the background, as the next one begins.
  void RequestSave();

  // Adds a value to `metrics()` and to this step's logs. A name that begins with "valid_" is a
  // validation metric. Returns an invalid-argument error if `name` is empty, or is one that the job
  // logs itself.
  absl::Status Log(const std::string& name, double value);

  // Multiplies every learning rate by `scale`, in place of the earlier scale, from the next update
  // on. The scale is saved with the run. Returns an invalid-argument error unless it is finite and
  // not negative.
  absl::Status SetLearningRateScale(double scale);

  // Freezes or unfreezes a parameter, or all of a module, by its name: "h.0" covers "h.0.weight",
  // and "" covers everything. The change is saved with the run. Requires `Start`. Returns a
  // not-found error if no rank has such a parameter.
  absl::Status SetTrainable(const std::string& name, bool trainable);

  // Returns the state called `name`: a tensor for each of this rank's parameters, under the
  // parameter's name. The state is saved with the run, and a resume gives each tensor to whichever
  // ranks hold its parameter. `make` is called for each parameter that has no tensor yet, and may
  // return an undefined tensor to skip it. Change the tensors in place, and alike on all ranks that
  // hold them. They belong to the current `pipeline`. The name "ema" gives the averages that
  // `ema_decay` has made so far, and `make` is not called. Requires `Start`.
  //
  // Errors: invalid argument if `name` is empty, or is "ema" without `ema_decay`; internal if
  // `make` throws, or returns a tensor that is not dense or lacks the shape of a parameter that
  // ranks divide.
  absl::StatusOr<module::NamedTensors> ParameterState(
      const std::string& name, const std::function<at::Tensor(const at::Tensor& parameter)>& make);

  // Results.

  // Writes the weights as a state dict, in a format that `serialization::Save` knows by the path's
  // extension. Every rank calls this, and rank 0 writes. The weights are those of `OpenWeights`,
  // with a tied parameter under each of its names. Between steps, it first saves `exported_step` if
  // need be. It cannot save from within a callback, so `OnEnd` is the only callback that can count
  // on the checkpoint being there. Returns the errors of `Save`, `OpenWeights` and
  // `serialization::Save`.
  absl::Status Export(const std::filesystem::path& path);

  // Opens the parameters and buffers in the checkpoint of `exported_step`, by name, to be read
  // lazily. With `ema_decay`, the parameters are the averages. One rank alone may call this.
  //
  // Errors: failed precondition if that step has no checkpoint; data loss if the checkpoint holds
  // no model; those of `serialization::Open`.
  absl::StatusOr<serialization::Value> OpenWeights() const;

  // The best step under `keep_best`, and otherwise the last.
  int64_t exported_step() const;

  // The best value of `keep_best`'s metric so far, if there is one.
  std::optional<double> best_value() const;

  // The trained model. Null before `Run` or `Start`.
  dist::Pipeline* pipeline() const;

  // The last step done, counting those before a resume.
  int64_t step() const;

  // The number of samples in all steps so far. A loop with batches of its own resumes from here.
  int64_t samples() const;

  // What the latest step has logged so far: "loss", "accuracy", "valid_accuracy" and so on.
  const Metrics& metrics() const;

  // The latest validation loss that this process computed, if any.
  std::optional<double> valid_loss() const;

  // The learning rate of the next update, in the parameter group that started with the highest. 0
  // before `Start`.
  double learning_rate() const;
  // The factor that `SetLearningRateScale` set, or 1.
  double learning_rate_scale() const;

  // The job's options. From `Start` on, they include the `steps`, `samples` and validation that the
  // job has worked out.
  const JobOptions& options() const;

  // The absolute path of the run's folder.
  const std::filesystem::path& folder() const;

  // The path of the newest checkpoint, or empty if there is none. It is a
  // `torch.distributed.checkpoint` folder whose "model" entry holds the parameters and buffers by
  // name, and a tied parameter under its first name only.
  std::filesystem::path checkpoint() const;

 private:
  class Impl;
  explicit Job(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_JOB_H_
