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
  std::string name;  // In the layer list.
  std::string key;   // In a file.
  std::vector<int64_t> shape;
  bool linear = false;  // Whether it is the matrix of an `nn::Linear`.
};

struct Model {
  int64_t CountWeights() const;

  nlohmann::json config;
  Architecture architecture;    // With its defaults filled in.
  std::vector<Weight> weights;  // In layer order. A tied one stands once, under its first name.
  // Whether its attention is `nn::Attention`, so that it can be cached and keeps documents apart.
  bool known_attention = false;
  bool dropout = false;  // Whether one of its family's `dropout_keys` is above 0.
};

// `dropout` replaces the config's rates. Errors name the key that is at fault.
absl::StatusOr<Model> DescribeModel(nlohmann::json config, const std::vector<Family>& families,
                                    std::optional<double> dropout = std::nullopt);

// The same for the config.json in `folder`.
absl::StatusOr<Model> ReadModel(const std::filesystem::path& folder,
                                const std::vector<Family>& families,
                                std::optional<double> dropout = std::nullopt);

// Lets tensor ranks share the model's layers, as far as they can on a CPU, or else on a GPU.
absl::Status AllowTensorParallelism(Model& model, bool on_cpu);

// The head's summed loss, weighed by the count of the targets that are not ignored.
dist::Loss TokenLoss(const module::Values& outputs);

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_MODEL_H_
