// A model's weights in a Hugging Face folder: checking them, identifying them, and giving trained
// ones their keys again.
//
//   ABSL_ASSIGN_OR_RETURN(const Pretrained weights, InspectWeights("gpt2/", model));
//   const loop::JobOptions options = {.init = weights.folder, .init_keys = weights.keys};
#ifndef BATON_LM_MODELS_WEIGHTS_H_
#define BATON_LM_MODELS_WEIGHTS_H_

#include <c10/core/ScalarType.h>

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "baton/lm/models/model.h"
#include "baton/serialization/key_map.h"
#include "baton/serialization/value.h"

namespace baton::lm::internal {

struct Pretrained {
  std::filesystem::path folder;
  // For loading. It skips the names that the model lacks, such as an adapter's.
  serialization::KeyMap keys;
  // The model's tensors by name, as the model shapes them. None is read yet.
  serialization::Value by_name;
  // Of a few tensors that any training changes.
  std::string fingerprint;
};

// Checks that the folder has all of the model's weights, as floating-point numbers, and no others.
// Reads almost none of them. Without `will_load`, as when a checkpoint replaces them, only their
// names and shapes must be right.
absl::StatusOr<Pretrained> InspectWeights(const std::filesystem::path& folder, const Model& model,
                                          bool will_load = true);

// A checksum of all the tensors in `tensors`, as text. It reads every byte.
absl::StatusOr<std::string> Checksum(const serialization::Value& tensors);

// The tensors `by_name` as a file holds them, in `dtype`. Each is converted when it is read, and
// that fails for a weight beyond the type's range.
absl::StatusOr<serialization::Value> WeightsForFile(const serialization::Value& by_name,
                                                    const Model& model, at::ScalarType dtype);

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_WEIGHTS_H_
