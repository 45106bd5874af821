// Finds a model's folder, and downloads it first if it is named on the Hugging Face Hub.
//
//   ABSL_ASSIGN_OR_RETURN(const auto folder, FindModel("HuggingFaceTB/SmolLM2-135M-Instruct"));
//
// Downloads go into the cache that huggingface_hub uses, and follow its environment variables.
//
// A revision, such as "main", is first resolved to a commit, and every file is then requested at
// that commit. The files that are needed are found by trying their usual names. A HEAD request
// gives each file's hash, which names its blob in the cache (cache.h). A process takes the blob's
// lock and downloads it to a partial file, which a retry or a later run continues (client.h). The
// partial file becomes the blob only if its hash matches (partial_blob.h). The snapshot's links and
// the revision's ref are written only after every blob has arrived. So an interrupted download
// never passes for a whole model, and never hides the commit that was cached before it.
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

// Returns a local folder with the model's `wanted` files. `name` is as the user typed it: a folder,
// relative to where the user ran the program, or else `ORG/NAME[@REVISION]`. If several processes
// want a file, one downloads it while the others wait. A model that is wholly cached costs at most
// one request, to see whether its revision has moved, and is used as it is if that request fails.
absl::StatusOr<std::filesystem::path> FindModel(const std::string& name,
                                                Wanted wanted = Wanted::kModel);

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_HUB_H_
