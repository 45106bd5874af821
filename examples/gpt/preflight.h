// Refusing a run that cannot work, before it starts any process or allocates any weight.
//
//   ABSL_RETURN_IF_ERROR(CheckFitsThisMachine(settings));
#ifndef BATON_EXAMPLES_GPT_PREFLIGHT_H_
#define BATON_EXAMPLES_GPT_PREFLIGHT_H_

#include "absl/status/status.h"
#include "baton/examples/gpt/flags.h"

namespace gpt {

// Fails if there are more stages than layers.
absl::Status CheckStages(const Settings& settings);

// Fails if even a lower bound on the memory of all the ranks is more than the machine has.
absl::Status CheckFitsThisMachine(const Settings& settings);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_PREFLIGHT_H_
