#include "baton/examples/gpt/pretrained.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/files.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace gpt {
namespace {

namespace base = baton::base;
namespace fs = std::filesystem;
namespace serialization = baton::serialization;

constexpr char kPrefix[] = "transformer.";
constexpr char kWeightsFile[] = "model.safetensors";
constexpr char kHeadKey[] = "lm_head.weight";

struct Weight {
  std::string key;
  std::vector<int64_t> shape;  // In this model.
  bool transposed = false;     // GPT-2 keeps a block's matrices as [inputs, outputs].
};

// By this model's names.
using Weights = std::map<std::string, Weight>;

Weights ListWeights(const Config& config, const std::string& prefix) {
  const int64_t width = config.width;
  const int64_t inner = config.inner.value_or(4 * width);
  Weights weights = {{"embed.tokens", {prefix + "wte.weight", {config.vocab, width}}},
                     {"embed.positions", {prefix + "wpe.weight", {config.positions, width}}}};
  const auto add = [&](const std::string& name, const std::string& key,
                       const std::vector<int64_t>& shape) {
    weights[name + ".weight"] = {prefix + key + ".weight", shape, shape.size() == 2};
    weights[name + ".bias"] = {prefix + key + ".bias", {shape[0]}};
  };
  for (int64_t i = 0; i < config.layers; ++i) {
    const std::string block = absl::StrCat("h.", i, ".");
    add(block + "ln_1", block + "ln_1", {width});
    add(block + "qkv", block + "attn.c_attn", {3 * width, width});
    add(block + "mix", block + "attn.c_proj", {width, width});
    add(block + "ln_2", block + "ln_2", {width});
    add(block + "up", block + "mlp.c_fc", {inner, width});
    add(block + "down", block + "mlp.c_proj", {width, inner});
  }
  add("head.ln_f", "ln_f", {width});
  return weights;
}

serialization::KeyMap KeysOf(Weights listed) {
  listed["head.weight"] = listed.at("embed.tokens");
  const auto weights = std::make_shared<const Weights>(std::move(listed));
  const auto transpose = [weights](const std::string& name, const at::Tensor& tensor) {
    return weights->at(name).transposed && tensor.dim() == 2 ? tensor.t() : tensor;
  };
  return {.key = [weights](const std::string& name) { return weights->at(name).key; },
          .on_load = transpose,
          .on_save = transpose,
          .ignore =
              [](const std::string& key) {
                return key == kHeadKey || key.ends_with(".attn.bias") ||
                       key.ends_with(".attn.masked_bias");
              }};
}

absl::StatusOr<uint32_t> FirstRowsChecksum(const serialization::LazyTensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(const auto rows,
                        tensor.Narrow(0, 0, std::min<int64_t>(tensor.shape()[0], 256)));
  return rows.Crc32();
}

bool IsModelFile(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename();
  const bool unfinished = name.starts_with(".baton-") && name.ends_with(".tmp");
  std::error_code ignored;
  return fs::is_regular_file(entry.symlink_status(ignored)) &&
         (name == kWeightsFile || name == "config.json" || name == "generation_config.json" ||
          std::ranges::count(kTokenizerFiles, name) > 0 || unfinished);
}

// The folder stays if it holds anything else.
void RemoveModelFiles(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(folder, ignored))) return;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (IsModelFile(entry)) fs::remove(entry, ignored);
  }
  fs::remove(folder, ignored);
}

}  // namespace

std::optional<std::string> FindForeignEntry(const fs::path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (!IsModelFile(entry)) return entry.path().filename();
  }
  return std::nullopt;
}

absl::StatusOr<Pretrained> InspectPretrained(const fs::path& folder, const Config& config) {
  ABSL_ASSIGN_OR_RETURN(const serialization::Value file, serialization::Open(folder));
  std::map<std::string, serialization::LazyTensor> tensors;
  bool prefixed = false;
  for (const auto& named : serialization::Flatten(file)) {
    tensors.emplace(named.name, named.tensor);
    prefixed |= named.name.starts_with(kPrefix);
  }
  Weights weights = ListWeights(config, prefixed ? kPrefix : "");
  // A writer may keep either name of a tied pair.
  std::string& embedding_key = weights.at("embed.tokens").key;
  if (!tensors.contains(embedding_key) && tensors.contains(kHeadKey)) embedding_key = kHeadKey;
  Pretrained result = {.keys = KeysOf(weights)};

  baton::module::NamedTensors wanted;  // Shapes with no memory behind them.
  for (const auto& [name, weight] : weights)
    wanted.insert(name, at::empty({}).expand(weight.shape));
  ABSL_ASSIGN_OR_RETURN(const auto report, serialization::CheckLoad(file, wanted, result.keys));
  if (!report.missing.empty() || !report.unexpected.empty() || !report.misshapen.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("the weights in ", folder.string(),
                                                      " do not fit its config.json:\n",
                                                      report.ToString(/*max_keys=*/3)));
  }

  const auto& embedding = tensors.at(embedding_key);
  ABSL_ASSIGN_OR_RETURN(const uint32_t checksum, FirstRowsChecksum(embedding));
  if (const auto head = tensors.find(kHeadKey); head != tensors.end()) {
    if (head->second.shape() != embedding.shape() ||
        FirstRowsChecksum(head->second).value_or(~checksum) != checksum) {
      return absl::UnimplementedError(absl::StrCat(folder.string(), ": ", kHeadKey,
                                                   " differs from ", embedding_key,
                                                   ", and this model ties the two"));
    }
  }
  ABSL_ASSIGN_OR_RETURN(const uint32_t last, tensors.at(weights.at("head.ln_f.bias").key).Crc32());
  result.fingerprint = absl::StrFormat("weights with checksum %08x%08x", checksum, last);
  return result;
}

absl::Status WritePretrained(const fs::path& checkpoint, const Config& config, const Files& files,
                             const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const serialization::Value saved, serialization::Open(checkpoint));
  const serialization::Value* model = saved.Find("model");
  if (model == nullptr) return absl::DataLossError(checkpoint.string() + " holds no model");
  ABSL_ASSIGN_OR_RETURN(const serialization::Value weights,
                        serialization::MapKeys(*model, KeysOf(ListWeights(config, kPrefix))));

  const auto hidden = [&](const char* suffix) {
    return folder.parent_path() / ("." + folder.filename().string() + suffix);
  };
  const fs::path partial = hidden(".partial");
  const fs::path earlier = hidden(".old");
  const auto tidy = [&] {
    RemoveModelFiles(partial);
    RemoveModelFiles(earlier);
  };
  tidy();  // After a kill.
  const absl::Cleanup tidy_afterwards = tidy;
  ABSL_RETURN_IF_ERROR(serialization::Save(weights, partial / kWeightsFile));
  for (const auto& [name, contents] : files) {
    ABSL_RETURN_IF_ERROR(base::WriteFile(partial / name, contents));
  }
  // A kill between the renames leaves no folder, which the next run writes from the checkpoint.
  if (fs::exists(folder)) {
    ABSL_RETURN_IF_ERROR(base::RenameDurably(folder, earlier));
  }
  return base::RenameDurably(partial, folder);
}

}  // namespace gpt
