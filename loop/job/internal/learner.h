// A rank's parameters and optimizer: updating them, and its share in saving and restoring them.
#ifndef BATON_LOOP_JOB_INTERNAL_LEARNER_H_
#define BATON_LOOP_JOB_INTERNAL_LEARNER_H_

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/loop/job/internal/cohort.h"
#include "baton/loop/job/options.h"
#include "baton/serialization/sharded.h"

namespace baton::loop::internal {

// Methods may throw what LibTorch or the factory throws.
class Learner {
 public:
  Learner(const dist::Pipeline& pipeline, OptimizerFactory make_optimizer, bool sharded,
          bool save_frozen);

  // Gives an optimizer to the parameters that were unfrozen since the last call, and notes those
  // that were frozen. Call it before a step and before a save.
  void FollowFreezing();

  // Whether `Update` can scale the gradients at no cost.
  bool scales() const;

  // Agrees with the other ranks on `kind` and `top_rate`, so that they are the same on every
  // layout. Every rank must call it before `Update`.
  absl::Status Agree(const dist::Group& world);

  // The optimizer's name, such as "AdamW". Empty if no rank has anything to optimize.
  const std::string& kind() const { return kind_; }

  // The current learning rate of the parameter group that started with the highest on any rank.
  double rate() const;
  // The initial learning rate of that group.
  double top_rate() const { return top_rate_; }

  // Steps every optimizer with the gradients multiplied by `scale`, which must be 1 unless
  // `scales()`. `rate`, if given, is the new learning rate of the group with `top_rate`.
  absl::Status Update(double scale, std::optional<double> rate);

  // What this rank writes of a checkpoint. Over all ranks, each element appears exactly once.
  struct Share {
    // Views of the tensors that only `Update` changes.
    std::vector<serialization::Shard> trained;
    // Views too, but they need not be finite: frozen parameters, such as a mask, and parameter
    // states.
    std::vector<serialization::Shard> frozen;
    // Copies of the buffers, and which parameters were frozen or unfrozen during the run.
    std::vector<serialization::Shard> buffers;
  };
  absl::StatusOr<Share> ShareToSave() const;

  // Loads only weights, from any file. With `partial`, tensors that the file lacks keep their
  // values.
  absl::StatusOr<serialization::LoadReport> Initialize(const serialization::Value& weights,
                                                       const serialization::KeyMap& keys,
                                                       bool partial);

  // Loads the weights, frozen flags and optimizer state from a checkpoint that any layout saved.
  absl::Status Restore(const serialization::Value& checkpoint);

  // This rank's parameters and buffers.
  module::NamedTensors ModelState() const;

 private:
  // The part of `ModelState` that a checkpoint holds.
  module::NamedTensors SavedState() const;
  // Makes a cohort of the parameters that require a gradient and are in none, and returns them.
  std::vector<std::string> AddCohort();
  absl::Status RestoreFreezing(const serialization::Value& checkpoint);

  const dist::Pipeline& pipeline_;
  const OptimizerFactory make_optimizer_;
  const bool sharded_;
  const bool save_frozen_;
  std::deque<Cohort> cohorts_;     // The first dates from the start, and may be empty.
  std::set<std::string> trained_;  // The parameters of all cohorts.
  std::set<std::string> changed_;  // The parameters frozen or unfrozen since the start.
  std::string kind_;
  double top_rate_ =
      0;  // The highest learning rate that the factory set at the start, on any rank.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_LEARNER_H_
