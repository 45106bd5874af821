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

struct PlanningTask {
  const dist::World& world;
  const module::Layers& layers;
  const dist::LossFunction& loss;
  const JobOptions& options;
  std::filesystem::path folder;
  // A microbatch of this many samples, to measure on.
  std::function<module::Values(int64_t samples)> load;
  bool resuming;
};

class Measurer {
 public:
  // The layers are measured as the first of `tensor` ranks has them, which is the largest share.
  // Their collectives wait for no one, and count for the time that they would take over `link`.
  struct Setting {
    int tensor = 1;
    int64_t samples = 1;
    dist::internal::Link link = {};
    checkpoint::Mode mode = checkpoint::Mode::kNone;
  };

  // `task` must outlive the measurer.
  explicit Measurer(const PlanningTask& task);

  // Cached on this machine, if the job has `settings`.
  absl::StatusOr<partition::Profile> Profile(const Setting& setting);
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
