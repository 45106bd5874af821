#include "baton/serialization/read/hugging_face.h"

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/file.h"
#include "baton/serialization/read/json.h"
#include "baton/serialization/read/slices.h"

namespace baton::serialization::internal {
namespace {

// Further shards are reopened for each read, to stay clear of the limit on descriptors.
constexpr size_t kMaxOpenShards = 64;

std::optional<std::string> UsualWeights(const Folder& folder) {
  for (const char* stem :
       {"model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.safetensors",
        "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin"}) {
    for (const std::string& name : {std::string(stem), absl::StrCat(stem, ".index.json")}) {
      if (folder.Has(name)) return name;
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::string> OnlyWeights(const Folder& folder) {
  using Test = bool (*)(std::string_view name);
  const Test is_index = [](std::string_view name) { return name.ends_with(".index.json"); };
  // As in model.safetensors.index.fp16.json.
  const Test is_index_of_variant = [](std::string_view name) {
    return absl::StrContains(name, ".index.") && name.ends_with(".json");
  };
  const Test is_safetensors = [](std::string_view name) { return name.ends_with(".safetensors"); };
  for (const Test matches : {is_index, is_index_of_variant, is_safetensors}) {
    std::vector<std::string> found;
    for (const std::string& name : folder.files) {
      if (matches(name)) found.push_back(name);
    }
    if (found.empty()) continue;
    const bool shard =
        absl::StrContains(found[0], "-of-") && !absl::StrContains(found[0], "-of-00001.");
    if (found.size() == 1 && !shard) return found[0];
    return absl::InvalidArgumentError(absl::StrCat(
        folder.name, ": it holds ", Quoted(found[0]),
        shard ? ", but the index of the shards is missing" : " and others; name one of them"));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      folder.name, ": not a checkpoint folder: it has no .metadata, model.safetensors, ",
      "pytorch_model.bin or index of shards"));
}

}  // namespace

absl::StatusOr<Value> OpenModelFolder(const Folder& folder, Context& context) {
  const std::optional<std::string> usual = UsualWeights(folder);
  if (!usual && HasSlices(folder)) return OpenSlices(folder, context);
  ABSL_ASSIGN_OR_RETURN(const std::string name, usual ? *usual : OnlyWeights(folder));
  if (name.ends_with(".json")) return OpenShardIndex(folder, name, context);
  ABSL_ASSIGN_OR_RETURN(const SourcePtr file, folder.open(name, true));
  return OpenFile(file, context);
}

absl::StatusOr<Value> OpenShardIndex(const Folder& folder, const std::string& index,
                                     Context& context) {
  ABSL_ASSIGN_OR_RETURN(const SourcePtr file, folder.open(index, true));
  ABSL_ASSIGN_OR_RETURN(const Value json, ReadJson(*file, 0, file->size(), context));
  const Value* map = json.Find("weight_map");
  if (map == nullptr || !map->is_dict()) {
    return absl::InvalidArgumentError(
        absl::StrCat(file->name(), ": JSON, but no index of shards: it has no weight_map"));
  }
  std::map<std::string, Value> shards;
  Value weights = Value::Dict();
  for (const auto& [key, name] : map->entries()) {
    if (!name.is_string())
      return file->Damaged(absl::StrCat("no shard is named for ", key.ToString()));
    const auto [shard, fresh] = shards.try_emplace(name.as_string());
    if (fresh) {
      ABSL_ASSIGN_OR_RETURN(const SourcePtr source,
                            folder.OpenShard(name.as_string(), shards.size() <= kMaxOpenShards));
      ABSL_ASSIGN_OR_RETURN(shard->second, OpenFile(source, context));
    }
    const Value* weight = shard->second.Find(key);
    if (weight == nullptr) {
      return file->Damaged(
          absl::StrCat(key.ToString(), " is missing from the shard ", name.ToString()));
    }
    weights.Set(key, *weight);
  }
  // `transformers` loads whole shards, so also what the index leaves out.
  for (const auto& [name, shard] : shards) {
    for (const auto& [key, weight] : shard.entries()) {
      if (weights.Find(key) == nullptr) weights.Set(key, weight);
    }
  }
  return weights;
}

}  // namespace baton::serialization::internal
