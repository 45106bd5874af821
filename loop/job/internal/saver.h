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
  Saver(dist::Group group, c10::Device device, const RunFolder& folder, int keep)
      : group_(std::move(group)), device_(device), folder_(folder), keep_(keep) {}

  // Waits for the previous checkpoint, and begins this one. Rank 0's dict of `extra` entries goes
  // with it. One that is `waited_for` is written without a copy, so nothing may be updated before
  // `Wait`.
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
