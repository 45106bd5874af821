// Choosing a job's layout: as it was asked for, as its folder recorded it, or by measuring the
// model.
#ifndef BATON_LOOP_JOB_INTERNAL_PLANNING_H_
#define BATON_LOOP_JOB_INTERNAL_PLANNING_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "baton/dist/mesh.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/dist/pipeline/options.h"
#include "baton/loop/job/internal/layout.h"
#include "baton/loop/job/options.h"
#include "baton/module/layers.h"

namespace baton::loop::internal {

// A usage error if the layers cannot be laid out as `options` ask.
absl::Status CheckFit(const module::Layers& layers, const JobOptions& options);

struct PlanningTask {
  const dist::Mesh& mesh;
  const module::Layers& layers;
  const dist::LossFunction& loss;
  const JobOptions& options;
  std::filesystem::path folder;
  int microbatches;  // Over all replicas.
  dist::Microbatches load;
  bool resuming;
};

// Every rank calls this, and gets what rank 0 chose and recorded in the folder.
absl::StatusOr<Layout> ChooseLayout(const PlanningTask& task);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_PLANNING_H_
