// What a config says about a model, before any weight is made or read.
//
//   ABSL_ASSIGN_OR_RETURN(const Model model, ReadModel("SmolLM2-135M/", BuiltInFamilies()));
//   for (const Weight& weight : model.weights) std::cout << weight.key;
#ifndef BATON_LM_MODELS_MODEL_H_
#define BATON_LM_MODELS_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/lm/models/family.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {

// A parameter or a buffer.
struct Weight {
  std::string name;  // Its name in the layer list.
  std::string key;   // Its key in a weights file.
  std::vector<int64_t> shape;
  bool linear = false;  // Whether it is the matrix of an `nn::Linear`.
};

struct Model {
  int64_t CountWeights() const;

  nlohmann::json config;
  Architecture architecture;    // With its defaults filled in.
  std::vector<Weight> weights;  // In layer order. A tied one appears once, under its first name.
  // Whether the model uses `nn::Attention`, which has a key/value cache and keeps packed documents
  // apart.
  bool known_attention = false;
  // Whether only modules of `//nn` hold its matrices. Their kernels read bf16 without a cast.
  bool known_matrices = true;
  bool dropout = false;  // Whether one of its family's `dropout_keys` is above 0.
};

// Describes the model of `config`, using the family of its "model_type". `dropout`, if set,
// replaces the config's dropout probabilities. Errors name the key that is at fault.
absl::StatusOr<Model> DescribeModel(nlohmann::json config, const std::vector<Family>& families,
                                    std::optional<double> dropout = std::nullopt);

// Reads the config.json in `folder`, and calls `DescribeModel` on it.
absl::StatusOr<Model> ReadModel(const std::filesystem::path& folder,
                                const std::vector<Family>& families,
                                std::optional<double> dropout = std::nullopt);

// Plans how tensor parallelism may split the model's layers, and records the plan in them. Unless
// `on_cpu`, a model with attention dropout is not allowed to split.
absl::Status AllowTensorParallelism(Model& model, bool on_cpu);

// Returns the head's summed loss. Its weight is the number of targets that are not ignored.
dist::Loss TokenLoss(const module::Values& outputs);

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_MODEL_H_
