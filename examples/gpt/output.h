// The `model/` that a run leaves in its folder.
//
//   ABSL_RETURN_IF_ERROR(CheckModelFolder(settings));  // Before training.
//   ABSL_RETURN_IF_ERROR(WriteModelFolder(settings, inputs, job));
#ifndef BATON_EXAMPLES_GPT_OUTPUT_H_
#define BATON_EXAMPLES_GPT_OUTPUT_H_

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "baton/examples/gpt/flags.h"
#include "baton/examples/gpt/inputs.h"
#include "baton/loop/job/job.h"

namespace gpt {

// The step that the `model/` of the run in `out` is from, if a run has written one.
std::optional<int64_t> StepOfModelFolder(const std::filesystem::path& out);

// Fails if the run would replace its own `--init`, a `model/` that it cannot resume, or anything as
// `model/` or in it that a run in the same folder did not write.
absl::Status CheckModelFolder(const Settings& settings);

// From the job's newest checkpoint. Fails if something foreign has appeared since the check. One
// rank calls this.
absl::Status WriteModelFolder(const Settings& settings, const Inputs& inputs,
                              const baton::loop::Job& job);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_OUTPUT_H_
