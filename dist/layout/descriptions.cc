#include "baton/dist/layout/descriptions.h"

#include <cmath>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/units.h"
#include "nlohmann/json.hpp"

namespace baton::dist::internal {
namespace {

using ::nlohmann::json;

constexpr int64_t kMostRanks = 1 << 14;
constexpr int64_t kMostBlocks = 1024;
constexpr int64_t kLargestSize = 1 << 22;

std::string Shown(std::string_view text) { return absl::CHexEscape(text.substr(0, 200)); }

// Reads the keys of an object, and keeps the first error.
class Reader {
 public:
  explicit Reader(std::string_view text) {
    try {
      object_ = json::parse(text);
    } catch (const json::exception& error) {
      Fail("not valid JSON: ", Shown(error.what()));
    }
    if (!object_.is_object()) Fail("expected a JSON object");
  }

  // Returns the value of `key`, or JSON's null if it is absent.
  const json& Raw(const std::string& key) {
    static const json& absent = *new json;
    known_.insert(key);
    return object_.contains(key) ? object_[key] : absent;
  }

  // Records an error and returns `least` if the value is bad.
  double Number(const std::string& key, double least, double most,
                std::optional<double> otherwise = {}) {
    const json& value = Raw(key);
    if (value.is_null() && otherwise) return *otherwise;
    if (value.is_number() && value >= least && value <= most) return value.get<double>();
    Fail(key, value.is_null() ? " is missing. It" : "", " must be a number from ", least, " to ",
         most);
    return least;
  }

  int64_t Count(const std::string& key, int64_t most, std::optional<double> otherwise = {}) {
    const double count = Number(key, 1, static_cast<double>(most), otherwise);
    if (count != std::floor(count)) Fail(key, " must be a whole number");
    return std::llround(count);
  }

  void RefuseUnreadKeys() {
    if (!object_.is_object()) return;
    for (const auto& item : object_.items()) {
      if (known_.contains(item.key())) continue;
      // A misspelt key also shows up as a missing key, so this error replaces any earlier one.
      status_ = absl::OkStatus();
      return Fail("unknown key '", Shown(item.key()), "'. The keys are ",
                  absl::StrJoin(known_, ", "));
    }
  }

  template <typename... Parts>
  void Fail(const Parts&... parts) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(parts...)));
  }

  const absl::Status& status() const { return status_; }

 private:
  json object_;
  std::set<std::string> known_;
  absl::Status status_;
};

Transformer ReadGpt2(Reader& config) {
  Transformer model = {.blocks = static_cast<int>(config.Count("n_layer", kMostBlocks)),
                       .width = config.Count("n_embd", kLargestSize),
                       .heads = config.Count("n_head", kLargestSize),
                       .gated = false,
                       .tied = true};
  model.kv_heads = model.heads;
  model.head_size = model.width / model.heads;
  model.hidden = config.Count("n_inner", kLargestSize, 4 * model.width);
  return model;
}

Transformer ReadLlama(Reader& config) {
  Transformer model = {.blocks = static_cast<int>(config.Count("num_hidden_layers", kMostBlocks)),
                       .width = config.Count("hidden_size", kLargestSize),
                       .heads = config.Count("num_attention_heads", kLargestSize),
                       .hidden = config.Count("intermediate_size", kLargestSize),
                       .tied = config.Raw("tie_word_embeddings") == true};
  model.kv_heads = config.Count("num_key_value_heads", model.heads, model.heads);
  model.head_size = config.Count("head_dim", kLargestSize, model.width / model.heads);
  return model;
}

}  // namespace

absl::StatusOr<Transformer> ReadTransformer(std::string_view text) {
  Reader config(text);
  const json& type = config.Raw("model_type");
  if (std::set<json>{"gpt2", "llama", "mistral", "qwen2", "qwen3"}.count(type) == 0) {
    config.Fail("model_type is ", type.is_string() ? Shown(type.get<std::string>()) : "missing",
                ", but only gpt2, llama, mistral, qwen2 and qwen3 can be planned");
  }
  Transformer model = type == "gpt2" ? ReadGpt2(config) : ReadLlama(config);
  model.vocabulary = config.Count("vocab_size", kLargestSize);
  model.positions = config.Count(type == "gpt2" ? "n_positions" : "max_position_embeddings",
                                 INT32_MAX, INT32_MAX);
  if (model.heads % model.kv_heads != 0)
    config.Fail("num_key_value_heads must divide the attention heads");
  if (!config.Raw("quantization_config").is_null()) {
    config.Fail("quantization_config is set, and quantized weights are not implemented");
  }
  ABSL_RETURN_IF_ERROR(config.status());
  return model;
}

absl::StatusOr<GpuCluster> ReadGpuCluster(std::string_view text) {
  Reader file(text);
  const auto rate = [&](const char* key, bool needed = true) {
    return file.Number(key, 1e6, 1e21, needed ? std::nullopt : std::optional(0.0));
  };
  const int64_t machines = file.Count("machines", kMostRanks, 1);
  const int64_t gpus = file.Count("gpus_per_machine", kMostRanks);
  if (machines * gpus > kMostRanks) file.Fail("a cluster has at most ", kMostRanks, " GPUs");
  const json& memory = file.Raw("memory");
  const int64_t bytes =
      memory.is_string() ? base::ParseBytes(memory.get<std::string>()).value_or(0) : 0;
  if (bytes <= 0) file.Fail("memory must be that of one GPU, such as \"80GiB\"");
  const double latency = file.Number("latency", 0, 10, 1e-5);
  const double within = rate("bytes_per_second_within_machine", gpus > 1);
  const double between = rate("bytes_per_second_between_machines", machines > 1);
  const Accelerator gpu = {rate("flops"), rate("memory_bytes_per_second")};
  file.RefuseUnreadKeys();
  ABSL_RETURN_IF_ERROR(file.status());
  // Two ranks that all-reduce each send as many bytes as the tensor has.
  return GpuCluster{{.ranks = static_cast<int>(machines * gpus),
                     .ranks_per_machine = static_cast<int>(gpus),
                     .within_machine = {latency, within, within},
                     .between_machines = {latency, between, between},
                     .overlaps = true,
                     .memory_cap = bytes,
                     .reserved_bytes = kGpuReservedBytes,
                     .fragmentation = kGpuFragmentation},
                    gpu};
}

}  // namespace baton::dist::internal
