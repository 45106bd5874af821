// The `model/`, and with LoRA the `adapter/`, that a run leaves in its folder.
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

// Fails if a run in `out` would replace its own inputs, a model that it cannot resume, or anything
// as one of those folders or in it that a run in the same folder did not write.
absl::Status CheckExportFolders(const std::filesystem::path& out, const TrainerFlags& flags,
                                const Start& start);

// Whether the folders are whole, from the job's exported step, and of the type that is asked for.
bool IsExported(const loop::Job& job, const TrainerFlags& flags, const Start& start);

// Writes the folders from the job's `OpenWeights`, with one tensor in memory at a time. Each
// appears complete or not at all. Fails if something foreign has appeared since the check. One rank
// calls this.
absl::Status Export(const loop::Job& job, const TrainerFlags& flags, const Start& start);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_EXPORT_H_
