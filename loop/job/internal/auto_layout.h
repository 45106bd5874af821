// `JobOptions::auto_layout`: the whole layout, chosen by measuring the model and the ranks.
#ifndef BATON_LOOP_JOB_INTERNAL_AUTO_LAYOUT_H_
#define BATON_LOOP_JOB_INTERNAL_AUTO_LAYOUT_H_

#include "absl/status/statusor.h"
#include "baton/loop/job/internal/layout.h"
#include "baton/loop/job/internal/measurer.h"

namespace baton::loop::internal {

// A usage error, with the nearest layout that works, if none has what `options` fix.
absl::Status CheckAutoLayout(const module::Layers& layers, const JobOptions& options, int ranks);

// Every rank calls this, and gets what rank 0 chose and recorded in the folder. It writes the
// choice into `options`, which may be the task's own.
absl::StatusOr<Layout> ChooseAutoLayout(const PlanningTask& task, JobOptions& options);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_AUTO_LAYOUT_H_
