// LoRA for any model, read from and written to a folder in the format of Hugging Face's PEFT.
//
//   ABSL_ASSIGN_OR_RETURN(const Adapter adapter, ReadAdapter("runs/a/adapter", model));
//   module::Layers layers = Frozen(model.architecture.layers, at::kFloat);
//   adapter.AddTo(layers);
//   ABSL_RETURN_IF_ERROR(adapter.Load(stack.parameters()));
#ifndef BATON_LM_MODELS_ADAPTER_H_
#define BATON_LM_MODELS_ADAPTER_H_

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/lm/models/model.h"
#include "baton/module/layers.h"
#include "baton/nn/linear.h"
#include "baton/serialization/value.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {

inline constexpr char kAdapterConfig[] = "adapter_config.json";
inline constexpr char kAdapterWeights[] = "adapter_model.safetensors";
// The key of a merged model's config that holds the checksum of the adapter in its weights.
inline constexpr char kMergedAdapterKey[] = "baton_merged_adapter";

struct Adapter {
  // A linear layer that has LoRA parameters.
  struct Target {
    std::string path;  // The module's path in `transformers`.
    int64_t in, out;
    nn::LoraOptions lora;
  };

  // Makes `layers` give each target its LoRA parameters when the layer is built.
  void AddTo(module::Layers& layers) const;

  // Copies the `stored` tensors, if there are any, into the LoRA parameters among `parameters`.
  absl::Status Load(const module::NamedTensors& parameters) const;

  // Returns the adapter's tensors among `by_name`, under the keys that PEFT's file uses.
  absl::StatusOr<serialization::Value> ForFile(const serialization::Value& by_name) const;

  // Returns `base` with scale · B · A added to each target's weight, where A and B come from
  // `trained`. Each sum is computed in fp32 when its tensor is read. `base` and `trained` both hold
  // tensors by name.
  absl::StatusOr<serialization::Value> Merged(const serialization::Value& base,
                                              const serialization::Value& trained) const;

  int64_t CountWeights() const;

  // Returns a summary that changes if any target, rank, scale or dropout does.
  std::string Describe() const;

  nlohmann::json config;                  // The contents of adapter_config.json.
  std::map<std::string, Target> targets;  // Keyed by the name of the `nn::Linear`.
  serialization::Value stored;            // The tensors from its folder, or None if it is new.
};

// Makes an adapter to train. `modules` are the endings of the module paths to adapt, such as
// "q_proj". If it is empty, all linear layers but the head are adapted. Fails for an ending that
// matches nothing, and lists the names that the model has.
absl::StatusOr<Adapter> NewAdapter(const Model& model, int64_t rank, double alpha, double dropout,
                                   std::vector<std::string> modules);

// Reads the PEFT adapter in `folder`. Fails if it is for another model, is merged into `model`
// already, or uses a variant of LoRA that is not implemented.
absl::StatusOr<Adapter> ReadAdapter(const std::filesystem::path& folder, const Model& model);

// Returns `layers` changed so that no parameter requires a gradient, and each matrix is in `dtype`.
module::Layers Frozen(module::Layers layers, at::ScalarType dtype);

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_ADAPTER_H_
