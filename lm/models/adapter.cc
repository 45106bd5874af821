#include "baton/lm/models/adapter.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/lm/models/peft_config.h"
#include "baton/lm/models/weights.h"
#include "baton/lm/text/json_file.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"

namespace baton::lm::internal {
namespace {

using serialization::Value;

// Splits a name at its last dot: "h.0.weight" gives "h.0" and "weight".
std::pair<std::string, std::string> SplitLast(const std::string& name) {
  const size_t dot = name.rfind('.');
  return {name.substr(0, dot == std::string::npos ? 0 : dot), name.substr(dot + 1)};
}

// Maps the names of the adapter's parameters to PEFT's keys, and leaves out every other name.
serialization::KeyMap PeftKeys(const Adapter& adapter) {
  serialization::KeyMap keys;
  keys.key = [&adapter](const std::string& name) -> std::string {
    const auto [module, part] = SplitLast(name);
    const auto target = adapter.targets.find(module);
    if (target == adapter.targets.end() || !part.starts_with("lora_")) return "";
    return absl::StrCat("base_model.model.", target->second.path, ".", part, ".weight");
  };
  return keys;
}

// The modules that own a weight but are no `nn::Linear` and no norm: embeddings and the head.
std::vector<std::string> OtherMatrices(const Model& model) {
  std::vector<std::string> paths;
  for (const Weight& weight : model.weights) {
    if (!weight.linear && weight.shape.size() == 2) paths.push_back(SplitLast(weight.key).first);
  }
  for (const auto& tie : model.architecture.layers.ties()) {
    paths.push_back(SplitLast(model.architecture.key(tie.back())).first);
  }
  return paths;
}

// The last parts of the linear layers' paths, such as "q_proj".
std::set<std::string> LinearNames(const Model& model) {
  std::set<std::string> names;
  for (const Weight& weight : model.weights) {
    if (weight.linear) names.insert(SplitLast(SplitLast(weight.key).first).second);
  }
  return names;
}

absl::StatusOr<Adapter> FromConfig(nlohmann::json config, const Model& model) {
  ABSL_ASSIGN_OR_RETURN(const PeftConfig peft, PeftConfig::Create(config));
  for (const std::string& path : OtherMatrices(model)) {
    if (!peft.For(path, /*linear=*/false)) continue;
    return absl::UnimplementedError(
        absl::StrCat("LoRA on ", path, " is not implemented: only on the blocks' linear layers, ",
                     absl::StrJoin(LinearNames(model), ", ")));
  }
  Adapter adapter;
  adapter.config = std::move(config);
  adapter.config["fan_in_fan_out"] = model.architecture.transposed;
  for (const Weight& weight : model.weights) {
    const std::string path = SplitLast(weight.key).first;
    const auto lora = weight.linear ? peft.For(path, /*linear=*/true) : std::nullopt;
    if (!lora) continue;
    adapter.targets[SplitLast(weight.name).first] = {path, weight.shape[1], weight.shape[0], *lora};
  }
  return adapter;
}

}  // namespace

void Adapter::AddTo(module::Layers& layers) const {
  layers.Adapt([targets = std::make_shared<const std::map<std::string, Target>>(targets)](
                   const std::string& layer, torch::nn::Module& root) {
    const auto add = [&](const std::string& name, torch::nn::Module& module) {
      const auto target = targets->find(name);
      if (target != targets->end()) module.as<nn::Linear>()->AddLora(target->second.lora);
    };
    add(layer, root);
    for (const auto& item : root.named_modules(layer, /*include_self=*/false)) {
      add(item.key(), *item.value());
    }
  });
}

absl::Status Adapter::Load(const module::NamedTensors& parameters) const {
  if (stored.is_none()) return absl::OkStatus();
  return serialization::Load(stored, parameters,
                             {.allow_unexpected = true, .keys = PeftKeys(*this)})
      .status();
}

absl::StatusOr<Value> Adapter::ForFile(const Value& by_name) const {
  return serialization::MapKeys(by_name, PeftKeys(*this));
}

absl::StatusOr<Value> Adapter::Merged(const Value& base, const Value& trained) const {
  serialization::KeyMap merge;
  merge.on_save = [targets = targets, trained](const std::string& name, const at::Tensor& weight) {
    const auto [module, part] = SplitLast(name);
    const auto target = targets.find(module);
    if (target == targets.end() || part != "weight") return weight;
    if (weight.is_meta()) return at::empty(weight.sizes(), weight.options().dtype(at::kFloat));
    const auto read = [&](const std::string& factor) {
      const Value* found = trained.Find(factor);
      TORCH_CHECK(found != nullptr, "the checkpoint lacks ", factor);
      const auto tensor = found->tensor().Materialize();
      TORCH_CHECK(tensor.ok(), tensor.status().message());
      return tensor->detach();
    };
    return at::addmm(weight.to(at::kFloat), read(module + ".lora_B"), read(module + ".lora_A"),
                     /*beta=*/1, target->second.lora.scale);
  };
  return serialization::MapKeys(base, merge);
}

int64_t Adapter::CountWeights() const {
  int64_t count = 0;
  for (const auto& [name, target] : targets) count += target.lora.rank * (target.in + target.out);
  return count;
}

std::string Adapter::Describe() const {
  std::string all;
  for (const auto& [name, target] : targets) {
    absl::StrAppend(&all, target.path, " ", target.lora.rank, " ", target.lora.scale, "\n");
  }
  const nn::LoraOptions& first = targets.begin()->second.lora;
  return absl::StrFormat("rank %d, scale %g and dropout %g on %d layers (%08x)", first.rank,
                         first.scale, first.dropout, targets.size(),
                         static_cast<uint32_t>(absl::ComputeCrc32c(all)));
}

absl::StatusOr<Adapter> NewAdapter(const Model& model, int64_t rank, double alpha, double dropout,
                                   std::vector<std::string> modules) {
  const std::set<std::string> names = LinearNames(model);
  if (names.empty()) return absl::InvalidArgumentError("the model has no nn::Linear to adapt");
  if (modules.empty() || modules == std::vector<std::string>{"all-linear"}) {
    modules.assign(names.begin(), names.end());
  }
  ABSL_ASSIGN_OR_RETURN(Adapter adapter, FromConfig({{"peft_type", "LORA"},
                                                     {"task_type", "CAUSAL_LM"},
                                                     {"r", rank},
                                                     {"lora_alpha", alpha},
                                                     {"lora_dropout", dropout},
                                                     {"bias", "none"},
                                                     {"target_modules", modules}},
                                                    model));
  if (alpha == static_cast<double>(static_cast<int64_t>(alpha))) {
    adapter.config["lora_alpha"] = static_cast<int64_t>(alpha);  // PEFT declares an integer.
  }
  for (const std::string& module : modules) {
    const auto matches = [&](const auto& target) { return EndsPath(target.second.path, module); };
    if (std::ranges::any_of(adapter.targets, matches)) continue;
    return absl::InvalidArgumentError(absl::StrCat("the model has no linear layer named ",
                                                   Quote(module), ". It has ",
                                                   absl::StrJoin(names, ", ")));
  }
  return adapter;
}

absl::StatusOr<Adapter> ReadAdapter(const std::filesystem::path& folder, const Model& model) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json config, ReadJsonObject(folder / kAdapterConfig));
  auto adapter = base::Catching([&] { return FromConfig(config, model); });
  ABSL_RETURN_IF_ERROR(base::Within((folder / kAdapterConfig).string(), adapter.status()));
  // The folder may hold a whole model too.
  std::error_code absent;
  const bool pickled = !std::filesystem::exists(folder / kAdapterWeights, absent) &&
                       std::filesystem::exists(folder / "adapter_model.bin", absent);
  ABSL_ASSIGN_OR_RETURN(adapter->stored, serialization::Open(folder / (pickled ? "adapter_model.bin"
                                                                               : kAdapterWeights)));

  module::NamedTensors wanted;  // Shapes with no memory behind them.
  for (const auto& [name, target] : adapter->targets) {
    wanted.insert(name + ".lora_A", at::empty({}).expand({target.lora.rank, target.in}));
    wanted.insert(name + ".lora_B", at::empty({}).expand({target.out, target.lora.rank}));
  }
  ABSL_ASSIGN_OR_RETURN(const auto report,
                        serialization::CheckLoad(adapter->stored, wanted, PeftKeys(*adapter)));
  if (const std::string faults = report.ToString(/*max_keys=*/1);
      !faults.empty() || wanted.is_empty()) {
    const nlohmann::json& base = Field(config, "base_model_name_or_path");
    return absl::FailedPreconditionError(absl::StrCat(
        "the adapter in ", folder.string(), " is for another model. Use it with its own base",
        base.is_string() ? ", " + Quote(base) : "", ":\n", faults));
  }
  if (const nlohmann::json& merged = Field(model.config, kMergedAdapterKey); !merged.is_null()) {
    ABSL_ASSIGN_OR_RETURN(const std::string checksum, Checksum(adapter->stored));
    if (merged == checksum) {
      return absl::FailedPreconditionError(absl::StrCat("the adapter in ", folder.string(),
                                                        " is merged into this model already. ",
                                                        "Leave it out, or use it with its base"));
    }
  }
  return adapter;
}

module::Layers Frozen(module::Layers layers, at::ScalarType dtype) {
  layers.Adapt([dtype](const std::string& /*layer*/, torch::nn::Module& module) {
    for (const at::Tensor& parameter : module.parameters()) {
      parameter.requires_grad_(false);
      if (parameter.dim() == 2) parameter.set_data(parameter.to(dtype));
    }
  });
  return layers;
}

}  // namespace baton::lm::internal
