// Code of your own at the points of a job's run.
//
//   class UnfreezeLater : public loop::Callback {
//     absl::Status AfterStep(loop::Job& job, const loop::StepReport& report) override {
//       return report.step == 100 ? job.SetTrainable("encoder", true) : absl::OkStatus();
//     }
//   };
//   ABSL_RETURN_IF_ERROR(job.AddCallback("unfreeze", std::make_shared<UnfreezeLater>()));
//
// Every rank is called. An error or an exception on one ends all of them, and names it.
// LibTorch's generators are seeded for each point of each step, alike on every rank.
#ifndef BATON_LOOP_JOB_CALLBACK_H_
#define BATON_LOOP_JOB_CALLBACK_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/loop/job/options.h"
#include "baton/serialization/stateful.h"

namespace baton::loop {

class Job;

class Callback : public serialization::Stateful {
 public:
  // Once the model is built, and again after `Job::Restore`. On a resume `job.step()` is above 0,
  // and `LoadState` has been called.
  virtual absl::Status OnStart(Job& /*job*/) { return absl::OkStatus(); }

  // The parameters have the whole batch's gradients, after clipping. Here and in `AfterStep`, the
  // ranks wait for each other no longer than the world's timeout.
  virtual absl::Status BeforeUpdate(Job& /*job*/, const StepReport& /*report*/) {
    return absl::OkStatus();
  }

  // After the update, and before that step's validation.
  virtual absl::Status AfterStep(Job& /*job*/, const StepReport& /*report*/) {
    return absl::OkStatus();
  }

  // What it logs can be `keep_best`'s metric.
  virtual absl::Status AfterValidation(Job& /*job*/, const Evaluation& /*evaluation*/) {
    return absl::OkStatus();
  }

  // Once `checkpoint` is durable, and before any later one is begun. After a save in the background
  // the step varies from run to run, so do not steer the training from here.
  virtual absl::Status AfterSave(Job& /*job*/, const std::filesystem::path& /*checkpoint*/) {
    return absl::OkStatus();
  }

  // After the last save, also when a signal stopped the run or it had already finished.
  virtual absl::Status OnEnd(Job& /*job*/) { return absl::OkStatus(); }

  // Rank 0's state is saved with the run, and restored on every rank. None is no state, and a
  // callback that a resume adds starts afresh.
  absl::StatusOr<serialization::Value> SaveState() const override { return serialization::Value(); }
  absl::Status LoadState(const serialization::Value& /*state*/) override {
    return absl::OkStatus();
  }
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_CALLBACK_H_
