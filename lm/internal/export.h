// Exports a run's result into its folder: `model/`, and with LoRA also `adapter/`.
//
//   ABSL_RETURN_IF_ERROR(CheckExportFolders(out, flags, start));  // Before training.
//   ABSL_RETURN_IF_ERROR(Export(job, flags, start));
#ifndef BATON_LM_INTERNAL_EXPORT_H_
#define BATON_LM_INTERNAL_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "baton/lm/internal/start.h"
#include "baton/lm/internal/trainer_flags.h"
#include "baton/loop/job/job.h"

namespace baton::lm::internal {

bool HasCheckpoint(const std::filesystem::path& out);

// Returns a usage error if a run in `out` would overwrite its own inputs, a finished model that has
// no checkpoint to resume from, or a `model/`, an `adapter/` or a file in them that no run in `out`
// wrote.
absl::Status CheckExportFolders(const std::filesystem::path& out, const TrainerFlags& flags,
                                const Start& start);

// Whether the exported folders are complete, are from the job's exported step, and have the dtype
// that `flags` ask for.
bool IsExported(const loop::Job& job, const TrainerFlags& flags, const Start& start);

// Writes the folders from the job's `OpenWeights`, with one tensor in memory at a time. Each folder
// appears complete or not at all. Fails if it would overwrite something that no run wrote, which
// may have appeared since `CheckExportFolders`. Only one rank calls this.
absl::Status Export(const loop::Job& job, const TrainerFlags& flags, const Start& start);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_EXPORT_H_
