// Choosing the stages and the recomputation for a given mesh: as they were asked for, as the job's
// folder recorded them, or by measuring the model.
#ifndef BATON_LOOP_JOB_INTERNAL_PLANNING_H_
#define BATON_LOOP_JOB_INTERNAL_PLANNING_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "baton/dist/mesh.h"
#include "baton/loop/job/internal/layout.h"
#include "baton/loop/job/internal/measurer.h"
#include "baton/partition/planner.h"

namespace baton::loop::internal {

// Returns a usage error if the layers cannot be laid out as `options` ask.
absl::Status CheckFit(const module::Layers& layers, const JobOptions& options);

// Returns the constraints that the options and the split marks put on the planner, for a pipeline
// of `ranks`.
absl::StatusOr<partition::PlanOptions> Constraints(const module::Layers& layers,
                                                   const JobOptions& options, int ranks);

// Returns the layout for `mesh`: the recorded one if a resume asks for the same, or else a new one.
// Every rank must call this and the next two functions, and all get rank 0's result.
absl::StatusOr<Layout> ChooseLayout(const PlanningTask& task, const dist::Mesh& mesh);
// Returns the text of the folder's plan.json if the job resumes, and otherwise an empty string.
absl::StatusOr<std::string> EarlierPlan(const PlanningTask& task);
// Replaces plan.json with the result of `choose`, and returns that text. `choose` runs on rank 0
// alone, and may take as long as it needs.
absl::StatusOr<std::string> RecordPlan(const PlanningTask& task,
                                       absl::FunctionRef<absl::StatusOr<std::string>()> choose);

inline absl::Status ForeignPlanError() {
  return absl::FailedPreconditionError("rank 0's plan does not fit this rank's model");
}

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_PLANNING_H_
