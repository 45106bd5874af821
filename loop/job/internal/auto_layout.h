// `JobOptions::auto_layout`: the whole layout, chosen by measuring the model and the ranks.
//
// The job probes before it builds the model. First all ranks survey the cluster (survey.h): their
// memory, and the speed of one link within a machine and one between machines. Then rank 0 alone
// runs `SearchLayout` (dist/layout/search.h), while the others wait. Whenever the search needs the
// costs for some count of tensor ranks and microbatch size, a `Measurer` builds the layers one at a
// time and measures their time and memory on a real microbatch. Tensor ranks are only simulated:
// their collectives are charged the time that the surveyed link would take. Rank 0 writes the
// winner to "plan.json" and broadcasts that text, and every rank sets its options from it. The file
// also describes the request, so a resume that asks for the same reuses the plan and measures
// nothing.
#ifndef BATON_LOOP_JOB_INTERNAL_AUTO_LAYOUT_H_
#define BATON_LOOP_JOB_INTERNAL_AUTO_LAYOUT_H_

#include "absl/status/statusor.h"
#include "baton/loop/job/internal/layout.h"
#include "baton/loop/job/internal/measurer.h"

namespace baton::loop::internal {

// Returns a usage error, which names the nearest layout that works, if no layout of `ranks` ranks
// has the values that `options` fix.
absl::Status CheckAutoLayout(const module::Layers& layers, const JobOptions& options, int ranks);

// Returns the layout that rank 0 chose and recorded in the folder. Every rank must call this. It
// writes the choice into `options`, which may be the task's own.
absl::StatusOr<Layout> ChooseAutoLayout(const PlanningTask& task, JobOptions& options);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_AUTO_LAYOUT_H_
