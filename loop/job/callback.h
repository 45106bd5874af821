// Callbacks: your own code, which a job calls at fixed points of its run.
//
//   class UnfreezeLater : public loop::Callback {
//     absl::Status AfterStep(loop::Job& job, const loop::StepReport& report) override {
//       return report.step == 100 ? job.SetTrainable("encoder", true) : absl::OkStatus();
//     }
//   };
//   ABSL_RETURN_IF_ERROR(job.AddCallback("unfreeze", std::make_shared<UnfreezeLater>()));
//
// A callback is called on every rank. An error or an exception on one rank ends the job on all,
// with an error that names the callback and the rank. LibTorch's generators are seeded for each
// point of each step, alike on every rank.
#ifndef BATON_LOOP_JOB_CALLBACK_H_
#define BATON_LOOP_JOB_CALLBACK_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/loop/job/options.h"
#include "baton/serialization/stateful.h"

namespace baton::loop {

class Job;

// Override the methods that you need. By default they do nothing.
class Callback : public serialization::Stateful {
 public:
  // Called once the model is built, and again after `Job::Restore`. On a resume `job.step()` is
  // above 0, and `LoadState` has been called if the checkpoint has state for this callback.
  virtual absl::Status OnStart(Job& /*job*/) { return absl::OkStatus(); }

  // Called before the optimizer's update, when the parameters have the whole batch's gradients,
  // after clipping. Here and in `AfterStep`, the ranks wait for each other no longer than the
  // world's timeout.
  virtual absl::Status BeforeUpdate(Job& /*job*/, const StepReport& /*report*/) {
    return absl::OkStatus();
  }

  // Called after the update, and before that step's validation.
  virtual absl::Status AfterStep(Job& /*job*/, const StepReport& /*report*/) {
    return absl::OkStatus();
  }

  // Called after a step's first validation. A value that it passes to `Job::Log` can be the metric
  // of `keep_best`.
  virtual absl::Status AfterValidation(Job& /*job*/, const Evaluation& /*evaluation*/) {
    return absl::OkStatus();
  }

  // Called once `checkpoint` is durable, and before any later save begins. After a save in the
  // background, the step at which this is called varies from run to run, so do not steer the
  // training from here.
  virtual absl::Status AfterSave(Job& /*job*/, const std::filesystem::path& /*checkpoint*/) {
    return absl::OkStatus();
  }

  // Called after the last save, even if a signal stopped the run or the run had already finished.
  virtual absl::Status OnEnd(Job& /*job*/) { return absl::OkStatus(); }

  // Rank 0's state is saved with the run, and restored on every rank. A None value means that there
  // is no state. A callback that is first added on a resume starts afresh.
  absl::StatusOr<serialization::Value> SaveState() const override { return serialization::Value(); }
  absl::Status LoadState(const serialization::Value& /*state*/) override {
    return absl::OkStatus();
  }
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_CALLBACK_H_
