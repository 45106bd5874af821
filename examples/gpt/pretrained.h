// The weights of a Hugging Face GPT-2 folder: reading them into this model, and writing a folder.
//
//   ABSL_ASSIGN_OR_RETURN(const Pretrained weights, InspectPretrained("gpt2/", config));
//   const loop::JobOptions options = {.init = "gpt2/", .init_keys = weights.keys};
#ifndef BATON_EXAMPLES_GPT_PRETRAINED_H_
#define BATON_EXAMPLES_GPT_PRETRAINED_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/examples/gpt/model.h"
#include "baton/examples/gpt/vocabulary.h"
#include "baton/serialization/key_map.h"

namespace gpt {

struct Pretrained {
  baton::serialization::KeyMap keys;
  std::string fingerprint;  // Of a few tensors that any training changes.
};

// Checks that the folder has all of `config`'s weights and no others, reading almost none of them.
// Its keys may start with "transformer." or not, and old attention masks are ignored.
absl::StatusOr<Pretrained> InspectPretrained(const std::filesystem::path& folder,
                                             const Config& config);

// The name of something in `folder` that `WritePretrained` never writes, if there is any.
std::optional<std::string> FindForeignEntry(const std::filesystem::path& folder);

// Makes `folder` hold `files` and the weights of a job's `checkpoint`, one tensor in memory at a
// time. It appears complete or not at all, and replaces an earlier one, of which it removes no
// foreign entry. One process calls this.
absl::Status WritePretrained(const std::filesystem::path& checkpoint, const Config& config,
                             const Files& files, const std::filesystem::path& folder);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_PRETRAINED_H_
