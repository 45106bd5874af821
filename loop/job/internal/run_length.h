// How long a run is, and whether it has ended: at its last step or sample, out of patience, or
// because the program stopped it.
#ifndef BATON_LOOP_JOB_INTERNAL_RUN_LENGTH_H_
#define BATON_LOOP_JOB_INTERNAL_RUN_LENGTH_H_

#include <cstdint>

#include "absl/status/status.h"
#include "baton/loop/job/internal/position.h"
#include "baton/loop/job/options.h"

namespace baton::loop::internal {

// Completes and checks `options` once the training data's size is known: turns epochs into samples
// and samples into steps, and gives `keep_best` its validations. `size` is 0 if the data has none.
absl::Status FitLengthToData(int64_t size, const Position& position, JobOptions& options);

// The run's length, in samples or in steps. `Job::Stop` records it, so that a resume can tell
// whether it asks for a longer run.
int64_t RunLength(const JobOptions& options);

bool IsFinished(const JobOptions& options, const Position& position);

// The samples in the next step's batch. A finished run still plans for a whole batch.
int64_t NextBatch(const JobOptions& options, const Position& position);

// Prints why the run stopped early, if it did, and which step was the best, under `keep_best`.
void PrintConclusion(const JobOptions& options, const Position& position);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_RUN_LENGTH_H_
