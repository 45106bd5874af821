// LoRA for any model, in the terms of PEFT's folder.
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
  struct Target {
    std::string path;  // The module's, in `transformers`.
    int64_t in, out;
    nn::LoraOptions lora;
  };

  // Gives the targets their LoRA parameters as the layers are built.
  void AddTo(module::Layers& layers) const;

  // Copies `stored`, if there is any, into those of `parameters` that are the adapter's.
  absl::Status Load(const module::NamedTensors& parameters) const;

  // The adapter's tensors among `by_name`, under the keys of PEFT's file.
  absl::StatusOr<serialization::Value> ForFile(const serialization::Value& by_name) const;

  // `base` with scale · B · A added to each target's weight, in fp32, when it is read. Both it and
  // `trained` hold tensors by name.
  absl::StatusOr<serialization::Value> Merged(const serialization::Value& base,
                                              const serialization::Value& trained) const;

  int64_t CountWeights() const;

  // Text that differs if any target, rank, scale or dropout does.
  std::string Describe() const;

  nlohmann::json config;                  // For adapter_config.json.
  std::map<std::string, Target> targets;  // By the name of the `nn::Linear`.
  serialization::Value stored;            // The tensors of the folder that it came from, or None.
};

// An adapter to train. `modules` are the endings of module paths, such as "q_proj"; with none, all
// linear layers but the head. Fails for one that matches nothing, and lists those that there are.
absl::StatusOr<Adapter> NewAdapter(const Model& model, int64_t rank, double alpha, double dropout,
                                   std::vector<std::string> modules);

// Fails for an adapter of another model, and for any variant of LoRA that is not implemented.
absl::StatusOr<Adapter> ReadAdapter(const std::filesystem::path& folder, const Model& model);

// `layers` with no parameter that requires a gradient, and with their matrices in `dtype`.
module::Layers Frozen(module::Layers layers, at::ScalarType dtype);

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_ADAPTER_H_
