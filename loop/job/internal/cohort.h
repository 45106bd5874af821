// The parameters of a rank that began to train at the same time, with their optimizer. A job has
// one cohort from its start, and another for each step at which it finds parameters unfrozen, so
// an optimizer that the factory returned is never replaced.
#ifndef BATON_LOOP_JOB_INTERNAL_COHORT_H_
#define BATON_LOOP_JOB_INTERNAL_COHORT_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "baton/dist/data_parallel/optimizer_shards.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/loop/job/options.h"
#include "baton/serialization/sharded.h"

namespace baton::loop::internal {

// Methods may throw what LibTorch or the factory throws.
class Cohort {
 public:
  // `parameters` belong to the pipeline's stack and require gradients. They may be frozen later.
  Cohort(const dist::Pipeline& pipeline, const module::NamedTensors& parameters,
         const OptimizerFactory& make_optimizer, bool sharded);
  ~Cohort();

  // The optimizer's name, such as "AdamW". Empty if this rank has no share to optimize.
  const std::string& kind() const { return kind_; }

  // Whether `Update` can scale the gradients at no cost.
  bool scales() const;

  // The highest learning rate that the factory set, and the factor by which it has changed since.
  double top_rate() const;
  double rate_factor() const;

  // Sets each group's learning rate to `rate * initial / top_rate`, where `initial` is the learning
  // rate that the factory gave the group.
  void SetRate(double rate, double top_rate);

  // Steps the optimizer with the gradients multiplied by `scale`, which must be 1 unless
  // `scales()`.
  absl::Status Update(double scale);

  // Appends views of this rank's share of the parameters and of their optimizer state.
  absl::Status AppendShare(std::vector<serialization::Shard>& share) const;

  // Loads the optimizer's state from a checkpoint that any layout saved.
  absl::Status Restore(const serialization::Value& checkpoint);

 private:
  absl::Status RestoreState(const std::string& name, const serialization::Value& saved);

  const module::NamedTensors parameters_;
  const dist::internal::Placements& placements_;
  const bool sharded_;
  // One entry for each group of ranks that hold the same parameters. A group's ranks divide the
  // saving among them, whether or not the optimizer is sharded.
  std::vector<dist::OptimizerShards> shards_;
  module::NamedTensors optimized_;
  std::map<std::string, int64_t> first_rows_;  // Where each share in `optimized_` begins.
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
  std::string kind_;
  std::vector<double> first_rates_;  // The initial learning rate of each parameter group.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_COHORT_H_
