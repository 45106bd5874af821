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
  // Maps the model's names to the file's keys, for loading. It skips the names that the model
  // lacks, such as an adapter's.
  serialization::KeyMap keys;
  // The model's tensors by name, in the shapes that the model uses. They are lazy: none has been
  // read yet.
  serialization::Value by_name;
  // A checksum of a few tensors that any training changes, which identifies the weights cheaply.
  std::string fingerprint;
  // Whether the file holds every matrix in bf16.
  bool bf16_matrices = true;
};

// Checks that `folder` has all of the model's weights, as floating-point numbers, and no others.
// Reads almost none of their data. If `will_load` is false, as when a checkpoint will replace the
// weights, only their names and shapes must be right.
absl::StatusOr<Pretrained> InspectWeights(const std::filesystem::path& folder, const Model& model,
                                          bool will_load = true);

// A checksum of all the tensors in `tensors`, as text. It reads every byte.
absl::StatusOr<std::string> Checksum(const serialization::Value& tensors);

// Returns the tensors of `by_name` with the keys and layout of a weights file, in `dtype`. Each
// tensor is converted when it is read. For fp16, that fails if a weight is out of range.
absl::StatusOr<serialization::Value> WeightsForFile(const serialization::Value& by_name,
                                                    const Model& model, at::ScalarType dtype);

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_WEIGHTS_H_
