#include "baton/lm/models/model.h"

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/lm/text/json_file.h"
#include "baton/module/internal/host_copy.h"
#include "baton/module/stack.h"
#include "baton/module/state.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/internal/initialization.h"
#include "baton/nn/internal/tensor_parallel.h"
#include "baton/nn/linear.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<const Family*> FindFamily(const nlohmann::json& config,
                                         const std::vector<Family>& families) {
  nlohmann::json type = Field(config, "model_type");
  // GPT-2's first configs are older than the key.
  if (type.is_null() && (config.contains("n_embd") || config.contains("n_layer"))) type = "gpt2";
  // The last one wins, so that a program can replace a built-in family.
  for (auto family = families.rbegin(); family != families.rend(); ++family) {
    if (type == family->model_type) return &*family;
  }
  const auto name = [](std::string* out, const Family& family) { *out += family.model_type; };
  return absl::UnimplementedError(absl::StrCat("model_type is ", Quote(type),
                                               ", but this program implements only ",
                                               absl::StrJoin(families, ", ", name)));
}

// Builds the layers without memory, to learn their weights' names and shapes.
absl::Status ListWeights(Model& model) {
  const nn::internal::InitializationScope scope(nn::internal::Initialization::kShapesOnly);
  const Architecture& architecture = model.architecture;
  ABSL_ASSIGN_OR_RETURN(const auto stack, module::Stack::Create(architecture.layers));
  module::VisitState(stack, [&](const module::StateEntry& entry) {
    if (!entry.tensor.defined()) return;
    if (!entry.is_buffer && entry.tensor.dim() == 2) {
      model.known_matrices &= entry.owner->as<nn::Linear>() || entry.owner->as<nn::Embedding>() ||
                              entry.owner->as<nn::Head>();
    }
    if (!entry.is_buffer && !stack.parameters().contains(entry.path)) return;
    const bool linear = entry.owner->as<nn::Linear>() != nullptr && entry.name == "weight";
    model.weights.push_back(
        {entry.path, architecture.key(entry.path), entry.tensor.sizes().vec(), linear});
  });
  for (int layer = 0; layer < architecture.layers.size(); ++layer) {
    for (const auto& module : stack.module(layer)->modules()) {
      model.known_attention |= module->as<nn::Attention>() != nullptr;
    }
  }
  return absl::OkStatus();
}

}  // namespace

int64_t Model::CountWeights() const {
  double count = 0;
  for (const Weight& weight : weights) {
    count += static_cast<double>(c10::multiply_integers(weight.shape));
  }
  return static_cast<int64_t>(std::min(count, 1e18));
}

absl::StatusOr<Model> DescribeModel(nlohmann::json config, const std::vector<Family>& families,
                                    std::optional<double> dropout) {
  ABSL_ASSIGN_OR_RETURN(const Family* family, FindFamily(config, families));
  if (dropout) {
    for (const std::string& key : family->dropout_keys) config[key] = *dropout;
  }
  config["model_type"] = family->model_type;
  Config reader(config);
  if (!reader.Raw("quantization_config").is_null()) {
    reader.Refuse("quantization_config", "quantized weights are not implemented. Use the original");
  }
  Model model;
  model.config = std::move(config);
  Architecture& architecture = model.architecture;
  const absl::Status described = base::Catching([&] { architecture = family->describe(reader); });
  ABSL_RETURN_IF_ERROR(reader.status());
  ABSL_RETURN_IF_ERROR(described);
  if (architecture.vocabulary <= 0 || architecture.positions <= 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the family ", family->model_type, " must set its vocabulary and its positions"));
  }
  if (!architecture.key) architecture.key = [](const std::string& name) { return name; };
  model.dropout = std::ranges::any_of(family->dropout_keys, [&](const std::string& key) {
    const auto read = reader.values().find(key);
    double rate = 0;
    return read != reader.values().end() && absl::SimpleAtod(read->second, &rate) && rate > 0;
  });
  if (architecture.settings.empty()) architecture.settings = reader.values();
  ABSL_RETURN_IF_ERROR(base::Catching([&] { return ListWeights(model); }));
  return model;
}

absl::StatusOr<Model> ReadModel(const fs::path& folder, const std::vector<Family>& families,
                                std::optional<double> dropout) {
  const fs::path path = folder / "config.json";
  const auto has = [&](const char* name) {
    std::error_code absent;
    return fs::exists(folder / name, absent);
  };
  if (!has("config.json") && has("adapter_config.json")) {
    return absl::InvalidArgumentError(absl::StrCat(
        folder.string(), " is a PEFT adapter. Name it as --adapter, beside its base model"));
  }
  if (!has("config.json") && has("options.json")) {
    return absl::InvalidArgumentError(absl::StrCat(
        folder.string(), " is a run's folder. Name its model/, which appears when it finishes"));
  }
  ABSL_ASSIGN_OR_RETURN(nlohmann::json config, ReadJsonObject(path));
  auto model = DescribeModel(std::move(config), families, dropout);
  ABSL_RETURN_IF_ERROR(base::Within(path.string(), model.status()));
  return model;
}

absl::Status AllowTensorParallelism(Model& model, bool on_cpu) {
  module::Layers& layers = model.architecture.layers;
  const at::Tensor token = at::zeros({1, 1}, at::kLong);
  ABSL_ASSIGN_OR_RETURN(
      nn::internal::TensorPlan plan,
      nn::internal::PlanTensorSplit(layers, {{token}, {{"positions", token}, {"target", token}}}));
  if (plan.attention_dropout && !on_cpu) {
    plan.split.most = 1;
    plan.split.limit = "a GPU cannot split attention with dropout (--dropout=0 removes that)";
  }
  layers.SetTensorSplit(std::move(plan.split));
  return absl::OkStatus();
}

dist::Loss TokenLoss(const module::Values& outputs) {
  const at::Tensor target = module::internal::HostCopy(outputs.named.at("target"));
  return {outputs.positional[0], target.ge(0).sum().item<double>()};
}

}  // namespace baton::lm::internal
