// Training a list of layers over any layout of ranks: planned, logged, saved and resumed.
//
//   ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, layers, loss, make_optimizer,
//       {.pipeline = 2, .out = "runs/a", .epochs = 20, .keep_best = "valid_loss", .patience = 3}));
//   return job.Run(training, validation);
//
// Every rank makes the same calls. A plain module is a list of one layer with an empty name. After
// an error, other than a call at the wrong time or with a bad argument, a job cannot go on; its
// checkpoints stay sound.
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

class Job {
 public:
  // Claims the run's folder, and finds its newest sound checkpoint. Fails if another job has the
  // folder, or if the checkpoint was made with other settings.
  static absl::StatusOr<Job> Create(const dist::World& world, module::Layers layers,
                                    dist::LossFunction loss, OptimizerFactory make_optimizer,
                                    JobOptions options);
  Job(Job&&) noexcept;
  Job& operator=(Job&&) noexcept;
  ~Job();

  // Before `Start` or `Run`. Callbacks are called in this order, and their state is saved under
  // their names, which must differ.
  absl::Status AddCallback(std::string name, std::shared_ptr<Callback> callback);

  // `Start`, `Step` until `done`, and `Finish`. Call it once. After SIGINT or SIGTERM on any rank,
  // all stop after the same step, save, and return a cancelled status.
  absl::Status Run(const Data& training, const Data& validation = {});
  absl::Status Run(const Batches& batches);

  // The parts of `Run`, for a loop of your own. Callbacks may call only `Evaluate` and `Predict`.
  // `Start`, `Step` and `Restore` leave LibTorch's generators seeded from `seed` and the step, so a
  // batch that is drawn from them is the same on every rank and layout, and after a resume.

  // Plans, builds and restores the model. `validation` replaces the options' `valid_batches` and
  // `valid_samples`. From here until `Finish`, SIGINT and SIGTERM make the job `done`.
  absl::Status Start(const Data& training, const Data& validation = {});

  // Trains on the next batch of the training data, or on `batch`, whose tensors have the samples
  // along their first dimension and are the same on every rank. It validates and saves as the
  // options ask. A loss or gradient that is not finite is an error, and is never saved.
  absl::StatusOr<StepReport> Step();
  absl::StatusOr<StepReport> Step(const Batch& batch);

  // Whether the run has reached its end, stopped early, or had a signal.
  bool done() const;

  // Evaluates the validation data now. The first time at a step, that is logged, goes to the
  // callbacks, and counts for `keep_best` and `patience`.
  absl::StatusOr<Evaluation> Validate();

  // The loss, metrics and predictions over all of `data`, with no other effect.
  absl::StatusOr<Evaluation> Evaluate(const Data& data);

  // The last layer's outputs in evaluation mode, on every rank. `batch` runs as one microbatch.
  absl::StatusOr<module::Values> Predict(const Batch& batch);

  // Returns once a checkpoint of this step is durable. Before the first step there is nothing to
  // save.
  absl::Status Save();

  // Goes back to this run's checkpoint of `step`, also after `Finish`, and builds a new `pipeline`.
  // The next `Step` deletes the later checkpoints and metrics. Until then nothing is written.
  absl::Status Restore(int64_t step);

  // Validates and saves, unless this step has been. Then the model holds the weights that `Export`
  // writes, perhaps in a new `pipeline`. After a signal it only saves, and returns a cancelled
  // status.
  absl::Status Finish();

  // Steering. Within a callback, one rank's call acts on all ranks, and the lowest rank has the
  // last word. Elsewhere every rank must make the call.

  // Ends the run after this step, as finished. Only a longer run goes on from it.
  void Stop();

  // Saves this step in the background, as the next one begins.
  void RequestSave();

  // Adds to `metrics` and to this step's logs. A name that begins with "valid_" is a validation
  // metric. Fails for a name that the job logs itself.
  absl::Status Log(const std::string& name, double value);

  // Multiplies every learning rate by `scale`, in place of the earlier scale, from the next update
  // on. It is saved with the run. Fails unless it is finite and not negative.
  absl::Status SetLearningRateScale(double scale);

  // Freezes or unfreezes a parameter, or all of a module, by its name: "h.0" covers "h.0.weight",
  // and "" everything. It is saved with the run. Fails if no rank has such a parameter.
  absl::Status SetTrainable(const std::string& name, bool trainable);

  // A tensor for each of this rank's parameters, under the parameter's name. It is saved with the
  // run, and a resume gives it to whichever ranks hold that parameter. `make` is called for those
  // that have none yet, and may return an undefined tensor to skip one. Change the tensors in
  // place, and alike on all ranks that hold them. They belong to the current `pipeline`. The name
  // "ema" gives the averages that `ema_decay` has made so far, and `make` is not called.
  absl::StatusOr<module::NamedTensors> ParameterState(
      const std::string& name, const std::function<at::Tensor(const at::Tensor& parameter)>& make);

  // Results.

  // Writes the weights as a state dict, in a format that `serialization::Save` knows by the path's
  // extension. They are those of `OpenWeights`, with a tied parameter under each of its names.
  // Between steps, it first saves that step if need be. A callback cannot, so `OnEnd` is the only
  // one that can count on the checkpoint.
  absl::Status Export(const std::filesystem::path& path);

  // The parameters and buffers that the checkpoint of `exported_step` holds, by name, and read
  // lazily. With `ema_decay`, the parameters are the averages. One rank alone may call this.
  absl::StatusOr<serialization::Value> OpenWeights() const;

  // The best step under `keep_best`, and otherwise the last.
  int64_t exported_step() const;

  // The best value of `keep_best`'s metric so far.
  std::optional<double> best_value() const;

  // The trained model. Null before `Run` or `Start`.
  dist::Pipeline* pipeline() const;

  // The last step done, counting those before a resume.
  int64_t step() const;

  // The samples that those steps took: where a loop with batches of its own resumes.
  int64_t samples() const;

  // What the latest step has logged so far: "loss", "accuracy", "valid_accuracy" and so on.
  const Metrics& metrics() const;

  // The latest that this process computed.
  std::optional<double> valid_loss() const;

  // That of the next update, in the parameter group that started with the highest. 0 before
  // `Start`.
  double learning_rate() const;
  double learning_rate_scale() const;

  // From `Start` on, with the `steps`, `samples` and validation that it has worked out.
  const JobOptions& options() const;

  const std::filesystem::path& folder() const;

  // The newest checkpoint, or empty: a `torch.distributed.checkpoint` folder whose "model" entry
  // holds the parameters and buffers by name, and a tied parameter under its first name only.
  std::filesystem::path checkpoint() const;

 private:
  class Impl;
  explicit Job(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_JOB_H_
