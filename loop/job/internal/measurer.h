// Timing a job's layers on one rank, for the planners.
#ifndef BATON_LOOP_JOB_INTERNAL_MEASURER_H_
#define BATON_LOOP_JOB_INTERNAL_MEASURER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/layout/cluster.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/dist/pipeline/profile.h"
#include "baton/dist/world.h"
#include "baton/loop/job/options.h"
#include "baton/module/layers.h"

namespace baton::loop::internal {

// What a planner needs to know about the job.
struct PlanningTask {
  const dist::World& world;
  const module::Layers& layers;
  const dist::LossFunction& loss;
  const JobOptions& options;
  std::filesystem::path folder;
  // Returns a microbatch of this many samples, to measure on.
  std::function<module::Values(int64_t samples)> load;
  bool resuming;
};

class Measurer {
 public:
  // What to measure. The layers are split as for the first of `tensor` ranks, which has the largest
  // share. Their collectives wait for no one, and are charged the time that they would take over
  // `link`.
  struct Setting {
    int tensor = 1;
    int64_t samples = 1;
    dist::internal::Link link = {};
    checkpoint::Mode mode = checkpoint::Mode::kNone;
  };

  // `task` must outlive the measurer.
  explicit Measurer(const PlanningTask& task);

  // Measures each layer's time and memory. If the job has `settings`, the result is cached on disk.
  absl::StatusOr<partition::Profile> Profile(const Setting& setting);
  // Measures what each layer costs under each recomputation mode.
  absl::StatusOr<std::vector<checkpoint::LayerCosts>> Recomputation(const Setting& setting);

 private:
  module::Layers Layers(const Setting& setting) const;
  dist::ProfileOptions Options(const Setting& setting) const;
  std::string CacheKey(const Setting& setting, const module::Values& sample) const;

  const PlanningTask& task_;
  dist::internal::ProfileSeries series_;
  bool warned_ = false;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_MEASURER_H_
