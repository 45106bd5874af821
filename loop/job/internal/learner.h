// A rank's parameters and optimizer: updating them, and its share in saving and restoring them.
#ifndef BATON_LOOP_JOB_INTERNAL_LEARNER_H_
#define BATON_LOOP_JOB_INTERNAL_LEARNER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/data_parallel/optimizer_shards.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/loop/job/options.h"
#include "baton/serialization/sharded.h"

namespace baton::loop::internal {

// Methods may throw what LibTorch or the factory throws.
class Learner {
 public:
  Learner(const dist::Pipeline& pipeline, const OptimizerFactory& make_optimizer, bool sharded,
          bool save_frozen);
  ~Learner();

  // Whether `Update` can scale the gradients at no cost.
  bool scales() const;

  // Learns from the other ranks what is the same on every layout. Call it before `Update`.
  absl::Status Agree(const dist::Group& world);

  // "AdamW". Empty if no rank has anything to optimize.
  const std::string& kind() const { return kind_; }

  // That of the group that began with the highest, on whichever rank it is.
  double rate() const;

  // `scale` must be 1 unless it `scales()`.
  absl::Status Update(double scale, std::optional<double> rate);

  // What this rank writes of a checkpoint. Over all ranks, each element stands once.
  struct Share {
    // Views of the tensors that only `Update` changes.
    std::vector<serialization::Shard> trained;
    // Views too, but they need not be finite: a mask may be among them.
    std::vector<serialization::Shard> frozen;
    // Copies of the buffers.
    std::vector<serialization::Shard> buffers;
  };
  absl::StatusOr<Share> ShareToSave() const;

  // Takes weights alone from any file.
  absl::Status Initialize(const serialization::Value& weights, const serialization::KeyMap& keys);

  // Takes everything from a checkpoint that any layout saved.
  absl::Status Restore(const serialization::Value& checkpoint);

  // This rank's parameters and buffers.
  module::NamedTensors ModelState() const;

 private:
  // The part of `ModelState` that a checkpoint holds.
  module::NamedTensors SavedState() const;
  absl::Status RestoreOptimizer(const std::string& name, const serialization::Value& saved);

  const dist::Pipeline& pipeline_;
  const bool sharded_;
  const bool save_frozen_;
  // One for the untied parameters, then one for each tie. They divide the saving, sharded or not.
  std::vector<dist::OptimizerShards> shards_;
  module::NamedTensors optimized_;
  std::map<std::string, int64_t> first_rows_;  // Of the `optimized_`, where they are shares.
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
  std::string kind_;
  std::vector<double> first_rates_;  // Of each group.
  double top_rate_ = 0;              // The highest of those over all ranks.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_LEARNER_H_
