// The standard and Abseil headers that most files include, and the JSON library, which is the
// slowest to compile.
#ifndef BATON_TOOLS_PRECOMPILED_PLAIN_H_
#define BATON_TOOLS_PRECOMPILED_PLAIN_H_

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"

namespace baton::precompiled {

// Nothing calls these. They make Clang instantiate the JSON library's common members once, here.
template <typename Json>
std::string UseJson(const std::string& text, std::string_view view, std::istream& stream) {
  Json json = Json::parse(text);
  json["list"] = {Json::parse(view), Json::parse(stream), 1, int64_t{1}, 0.5, true, "a", text};
  json[text].push_back(Json::object());
  const Json& read = json;
  for (const auto& item : read.items()) json[item.key()] = item.value() == read.at(text);
  for (const Json& item : read) json[0] = item.template get<double>();
  json[1] = read.at("a").template get<int64_t>() + read.value("b", 0) + read.contains("c");
  json[2] = read.find("d")->template get<std::string>();
  return json.dump();
}

inline std::string UseBothKindsOfJson(std::istream& stream) {
  return UseJson<nlohmann::json>("", "", stream) + UseJson<nlohmann::ordered_json>("", "", stream);
}

}  // namespace baton::precompiled

#endif  // BATON_TOOLS_PRECOMPILED_PLAIN_H_
