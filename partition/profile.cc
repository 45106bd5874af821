#include "baton/partition/profile.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "nlohmann/json.hpp"

namespace baton::partition {
namespace {

using Json = nlohmann::ordered_json;

// The format version. It rises only if an older reader would misread a file, and not for added
// keys.
constexpr int kVersion = 1;
constexpr size_t kMaxLayers = 1 << 20;

template <typename T, typename Kind>
concept Is = std::is_same_v<std::remove_const_t<T>, Kind>;

// Calls `visit` with the key and the value of each number.
void EachNumber(Is<LayerProfile> auto& layer, auto visit) {
  visit("forward", layer.forward);
  visit("input", layer.input);
  visit("weight", layer.weight);
  visit("update", layer.update);
  visit("activation_bytes", layer.activation_bytes);
  visit("output_bytes", layer.output_bytes);
  visit("parameter_bytes", layer.parameter_bytes);
  visit("state_bytes", layer.state_bytes);
  visit("deferred_bytes", layer.deferred_bytes);
  visit("workspace_bytes", layer.workspace_bytes);
}

void EachNumber(Is<Tie> auto& tie, auto visit) {
  visit("parameter_bytes", tie.parameter_bytes);
  visit("state_bytes", tie.state_bytes);
  visit("update", tie.update);
}

void EachNumber(Is<Profile> auto& profile, auto visit) {
  visit("transfer_latency", profile.transfer_latency);
  visit("transfer_bytes_per_second", profile.transfer_bytes_per_second);
  visit("all_reduce_bytes_per_second", profile.all_reduce_bytes_per_second);
  visit("split_overhead", profile.split_overhead);
}

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Checks that each number of `object` is finite and not negative, and adds it to `total`.
absl::Status CheckNumbers(const auto& object, double& total) {
  absl::Status status;
  EachNumber(object, [&](const char* key, auto value) {
    const auto real = static_cast<double>(value);
    if (!std::isfinite(real) || real < 0)
      status.Update(Invalid(key, " is ", value, ": it must be finite and not negative"));
    total += real;
  });
  return status;
}

void WriteNumbers(const auto& object, Json& json) {
  EachNumber(object, [&](const char* key, auto value) { json[key] = value; });
}

template <typename T>
absl::Status ReadNumber(const nlohmann::json& json, std::string_view key, T& value) {
  if (!json.is_number()) return Invalid(key, " must be a number, not ", json.type_name());
  if constexpr (std::is_integral_v<T>) {
    const double real = json.get<double>();
    if (real != std::floor(real) ||
        std::abs(real) >= static_cast<double>(std::numeric_limits<T>::max())) {
      return Invalid(key, " is ", real, ": it must be a whole number that fits ", 8 * sizeof(T),
                     " bits");
    }
  }
  value = json.get<T>();
  return absl::OkStatus();
}

absl::Status ReadField(const nlohmann::json& json, const char* key, auto& value) {
  return json.contains(key) ? ReadNumber(json[key], key, value) : absl::OkStatus();
}

absl::Status ReadNumbers(const nlohmann::json& json, auto& object) {
  if (!json.is_object()) return Invalid("expected a JSON object, not ", json.type_name());
  absl::Status status;
  EachNumber(object,
             [&](const char* key, auto& value) { status.Update(ReadField(json, key, value)); });
  return status;
}

bool HasList(const nlohmann::json& json, const char* key) {
  return json.contains(key) && json[key].is_array();
}

absl::Status ReadLayer(const nlohmann::json& json, std::vector<LayerProfile>& layers) {
  LayerProfile layer;
  ABSL_RETURN_IF_ERROR(ReadNumbers(json, layer));
  if (json.contains("name")) {
    if (!json["name"].is_string()) return Invalid("name must be a string");
    layer.name = json["name"].get<std::string>();
  }
  int repeat = 1;
  ABSL_RETURN_IF_ERROR(ReadField(json, "repeat", repeat));
  if (repeat < 1 || layers.size() + repeat > kMaxLayers) {
    return Invalid("repeat is ", repeat, ": it must be positive, and the layers at most ",
                   kMaxLayers);
  }
  if (repeat > 1 && layer.name.size() > 256)
    return Invalid("a repeated layer's name has at most 256 bytes");
  for (int i = 0; i < repeat; ++i) {
    layers.push_back(layer);
    if (repeat > 1) absl::StrAppend(&layers.back().name, ".", i);
  }
  return absl::OkStatus();
}

absl::Status ReadTie(const nlohmann::json& json, Tie& tie) {
  ABSL_RETURN_IF_ERROR(ReadNumbers(json, tie));
  if (!HasList(json, "layers")) return Invalid("layers must be a list of indices");
  for (const nlohmann::json& index : json["layers"])
    ABSL_RETURN_IF_ERROR(ReadNumber(index, "a layer's index", tie.layers.emplace_back()));
  return absl::OkStatus();
}

}  // namespace

absl::Status Validate(const Profile& profile) {
  if (profile.layers.empty()) return Invalid("the profile has no layers");
  double total = 0;
  for (size_t i = 0; i < profile.layers.size(); ++i) {
    const LayerProfile& layer = profile.layers[i];
    if (const absl::Status status = CheckNumbers(layer, total); !status.ok()) {
      return base::Within(absl::StrCat("layer ", i, " ('", absl::CHexEscape(layer.name), "')"),
                          status);
    }
  }
  for (size_t i = 0; i < profile.ties.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        base::Within(absl::StrCat("tie ", i), CheckNumbers(profile.ties[i], total)));
    for (const int layer : profile.ties[i].layers) {
      if (layer < 0 || layer >= std::ssize(profile.layers)) {
        return Invalid("tie ", i, " names layer ", layer, ", but there are ", profile.layers.size(),
                       " layers");
      }
    }
  }
  if (total > 0x1p62) return Invalid("the sum of the profile's sizes and times overflows int64");
  ABSL_RETURN_IF_ERROR(CheckNumbers(profile, total));
  if (std::max(profile.transfer_latency, profile.split_overhead) > 0x1p62)
    return Invalid("transfer_latency or split_overhead overflows: they are seconds");
  for (const double rate :
       {profile.transfer_bytes_per_second, profile.all_reduce_bytes_per_second}) {
    if (rate > 0 && rate < 1) return Invalid("a rate of ", rate, " is less than a byte per second");
  }
  return absl::OkStatus();
}

std::string ToJson(const Profile& profile) {
  Json json = {{"version", kVersion}};
  WriteNumbers(profile, json);
  json["layers"] = Json::array();
  for (const LayerProfile& layer : profile.layers)
    WriteNumbers(layer, json["layers"].emplace_back(Json{{"name", layer.name}}));
  json["ties"] = Json::array();
  for (const Tie& tie : profile.ties)
    WriteNumbers(tie, json["ties"].emplace_back(Json{{"layers", tie.layers}}));
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<Profile> ProfileFromJson(std::string_view text) {
  nlohmann::json json;
  try {
    json = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    return Invalid("not valid JSON: ",
                   absl::CHexEscape(std::string_view(error.what()).substr(0, 200)));
  }
  int version = kVersion;
  ABSL_RETURN_IF_ERROR(ReadField(json, "version", version));
  if (version < 1 || version > kVersion) {
    return Invalid("the profile has format version ", version,
                   ", but this release of Baton reads 1 to ", kVersion);
  }
  Profile profile;
  ABSL_RETURN_IF_ERROR(ReadNumbers(json, profile));
  if (!HasList(json, "layers")) return Invalid("a profile needs a list of layers");
  for (const nlohmann::json& layer : json["layers"]) {
    const size_t index = profile.layers.size();
    ABSL_RETURN_IF_ERROR(
        base::Within(absl::StrCat("layer ", index), ReadLayer(layer, profile.layers)));
  }
  if (json.contains("ties")) {
    if (!HasList(json, "ties")) return Invalid("ties must be a list");
    for (const nlohmann::json& tie : json["ties"]) {
      const size_t index = profile.ties.size();
      ABSL_RETURN_IF_ERROR(
          base::Within(absl::StrCat("tie ", index), ReadTie(tie, profile.ties.emplace_back())));
    }
  }
  ABSL_RETURN_IF_ERROR(Validate(profile));
  return profile;
}

}  // namespace baton::partition
