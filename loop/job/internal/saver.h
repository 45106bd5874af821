// Writing checkpoints in the background, one at a time.
//
// Parameters and optimizer state change only in the update at the end of a step. So they are copied
// by the background thread too, during the next step's passes, and only that update waits for it.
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
  Saver(dist::Group group, const RunFolder& folder, int keep)
      : group_(std::move(group)), folder_(folder), keep_(keep) {}

  // Waits for the previous checkpoint, and begins this one. Rank 0's `extra` state goes with it.
  // The `last` one is written without a copy, so nothing may be updated before `Wait`.
  absl::Status Start(const Position& position, Learner::Share share, serialization::Value extra,
                     bool last);

  // Returns once the model may be updated, with the error of a save that has failed by now.
  absl::Status AwaitCopy();

  // Returns once the checkpoint is durable.
  absl::Status Wait();

 private:
  absl::Status Commit(int64_t step, const absl::StatusOr<std::string>& receipt) const;

  const dist::Group group_;
  const RunFolder& folder_;
  const int keep_;
  std::future<void> copied_;
  std::future<absl::Status> saved_;  // Its destructor waits.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_SAVER_H_
