// Finding a model by its folder or by its name on the Hugging Face Hub.
//
//   ABSL_ASSIGN_OR_RETURN(const auto folder, FindModel("HuggingFaceTB/SmolLM2-135M-Instruct"));
//
// Downloads go into the cache that huggingface_hub uses, and follow its environment variables.
#ifndef BATON_LM_HUB_HUB_H_
#define BATON_LM_HUB_HUB_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

// Which of a repository's files are needed.
enum class Wanted {
  kModel,    // The config, the tokenizer and the weights.
  kShape,    // The config and the tokenizer.
  kAdapter,  // A PEFT adapter's config and weights.
};

// `name` as the user typed it: a folder, relative to the caller's, or else `ORG/NAME[@REVISION]`.
// Returns a folder on this machine. Of all the processes that want a file, one downloads it. A
// model that is wholly cached costs one request at most, and is used if that request fails.
absl::StatusOr<std::filesystem::path> FindModel(const std::string& name,
                                                Wanted wanted = Wanted::kModel);

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_HUB_H_
