// A callback that lowers the learning rate when a metric stops improving, as PyTorch's
// `ReduceLROnPlateau` does.
//
//   ABSL_RETURN_IF_ERROR(job.AddCallback(
//       "plateau", std::make_shared<loop::ReduceOnPlateau>(loop::PlateauOptions{.patience = 2})));
#ifndef BATON_LOOP_JOB_REDUCE_ON_PLATEAU_H_
#define BATON_LOOP_JOB_REDUCE_ON_PLATEAU_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "baton/loop/job/callback.h"

namespace baton::loop {

struct PlateauOptions {
  // The metric to watch: a name in `Job::metrics` after a validation.
  std::string metric = "valid_loss";
  // Which value is best: "min", "max", or "auto" to tell from the name.
  std::string mode = "auto";
  // What a reduction multiplies the learning rate by. Above 0 and below 1.
  double factor = 0.1;
  // The number of validations without improvement to tolerate. One more reduces the learning rate.
  int64_t patience = 10;
  // To count as an improvement, a value must beat the best by this fraction of the best.
  double threshold = 1e-4;
  // The number of validations after a reduction that do not count.
  int64_t cooldown = 0;
  // No reduction takes `Job::learning_rate` below this.
  double min_lr = 0;
};

// Lowers the learning rate through `Job::SetLearningRateScale`. Bad options fail the job's start,
// and an unknown metric fails its first validation, both with an invalid-argument error. Once the
// metric has had a value, a validation that lacks it does not count.
class ReduceOnPlateau : public Callback {
 public:
  explicit ReduceOnPlateau(PlateauOptions options = {}) : options_(std::move(options)) {}

  absl::Status OnStart(Job& job) override;
  absl::Status AfterValidation(Job& job, const Evaluation& evaluation) override;
  absl::StatusOr<serialization::Value> SaveState() const override;
  absl::Status LoadState(const serialization::Value& state) override;

 private:
  PlateauOptions options_;
  bool higher_ = false;
  std::optional<double> best_;
  int64_t misses_ = 0;
  int64_t cooling_ = 0;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_REDUCE_ON_PLATEAU_H_
