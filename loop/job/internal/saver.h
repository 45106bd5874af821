// Writing checkpoints in the background, one at a time.
//
// Copying. Parameters and optimizer state change only in the update at the end of a step. So the
// background thread copies them to the host during the next step's passes, and only that step's
// update waits for the copy.
//
// Committing. Each rank writes its share into "checkpoints/.partial-STEP". Once every rank has
// succeeded, rank 0 collects their receipts, writes the metadata, and durably renames the folder to
// "step-STEP". That rename is the commit, and older checkpoints are removed only after it. So a
// folder named "step-STEP" is always complete, and a job that is killed earlier leaves a partial
// folder, which the next job removes (run_folder.h).
//
// Resuming on another layout. A checkpoint does not depend on the layout that wrote it. Every
// tensor, optimizer state included, is keyed by its name in the model, and each piece records its
// offsets in the whole tensor. On a resume, rank 0 finds and verifies the newest sound checkpoint
// (position.h). The job plans and builds the model for the ranks that it has now, and each rank
// reads the parts that it now holds (`Learner::Restore`). Seeds and data follow from the step and
// the count of samples, so there is no generator or loader state to restore.
#ifndef BATON_LOOP_JOB_INTERNAL_SAVER_H_
#define BATON_LOOP_JOB_INTERNAL_SAVER_H_

#include <cstdint>
#include <future>
#include <utility>

#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/loop/job/internal/learner.h"
#include "baton/loop/job/internal/position.h"
#include "baton/loop/job/internal/run_folder.h"

namespace baton::loop::internal {

class Saver {
 public:
  // `group` has every rank, and is used for nothing else.
  Saver(dist::Group group, c10::Device device, const RunFolder& folder, int keep)
      : group_(std::move(group)), device_(device), folder_(folder), keep_(keep) {}

  // Waits for the previous checkpoint, and begins this one. Every rank must call it. Rank 0's dict
  // of `extra` entries is saved too. With `waited_for`, CPU tensors are written without a copy, so
  // nothing may be updated before `Wait`.
  absl::Status Start(const Position& position, Learner::Share share, serialization::Value extra,
                     bool waited_for);

  // Returns once the model may be updated, with the error of a save that has failed by now.
  absl::Status AwaitCopy();

  // Whether `Wait` would return at once.
  bool ended() const;

  // Returns once the checkpoint is durable.
  absl::Status Wait();

 private:
  absl::Status Commit(const Position& position, const absl::StatusOr<std::string>& receipt) const;

  const dist::Group group_;
  const c10::Device device_;
  const RunFolder& folder_;
  const int keep_;
  std::future<void> copied_;
  std::future<absl::Status> saved_;  // Its destructor waits.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_SAVER_H_
