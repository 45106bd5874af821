#include "baton/serialization/stateful.h"

#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"

namespace baton::serialization {
namespace {

absl::Status CheckObjects(const StateMap& state) {
  for (const auto& [name, slot] : state) {
    if (const auto* object = std::get_if<Stateful*>(&slot); object && *object == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat(name, " is a null Stateful"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPresent(const Value& source, const StateMap& destination,
                          const RestoreOptions& options) {
  std::vector<std::string> missing;
  if (options.keys) {
    missing = *options.keys;
  } else {
    for (const auto& [name, slot] : destination) {
      if (std::holds_alternative<Stateful*>(slot)) missing.push_back(name);
    }
  }
  std::erase_if(missing, [&](const std::string& name) { return source.Find(name) != nullptr; });
  if (missing.empty()) return absl::OkStatus();
  Value present = Value::List();
  for (const auto& [key, value] : source.entries()) present.Append(key);
  return absl::NotFoundError(absl::StrCat("the saved state lacks ", absl::StrJoin(missing, ", "),
                                          "; its keys are ", present.ToString()));
}

}  // namespace

absl::Status Restore(Value& source, StateMap& destination, const RestoreOptions& options) {
  if (!source.is_dict()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the saved state is of type ", ToString(source.kind()), ", not a dict"));
  }
  ABSL_RETURN_IF_ERROR(CheckObjects(destination));
  if (options.strict) {
    ABSL_RETURN_IF_ERROR(CheckPresent(source, destination, options));
  }
  absl::flat_hash_set<std::string_view> chosen;
  if (options.keys) chosen.insert(options.keys->begin(), options.keys->end());

  absl::Status status;
  absl::flat_hash_set<std::string> consumed;
  for (const Value::Entry& entry : source.entries()) {
    if (!entry.first.is_string()) continue;
    const std::string& name = entry.first.as_string();
    if (options.keys && !chosen.contains(name)) continue;
    auto& slot = destination[name];
    if (Stateful** object = std::get_if<Stateful*>(&slot)) {
      status = base::Within(absl::StrCat("restoring ", name),
                            base::Catching([&] { return (*object)->LoadState(entry.second); }));
      if (!status.ok()) break;
    } else {
      slot = entry.second;
    }
    consumed.insert(name);
  }
  source.RemoveIf([&](const Value& key, const Value&) {
    return key.is_string() && consumed.contains(key.as_string());
  });
  return status;
}

absl::StatusOr<Value> Collect(const StateMap& state) {
  ABSL_RETURN_IF_ERROR(CheckObjects(state));
  Value collected = Value::Dict();
  for (const auto& [name, slot] : state) {
    const auto* object = std::get_if<Stateful*>(&slot);
    if (object == nullptr) {
      collected.Set(name, std::get<Value>(slot));
      continue;
    }
    absl::StatusOr<Value> saved = base::Catching([&] { return (*object)->SaveState(); });
    ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("saving ", name), saved.status()));
    collected.Set(name, *std::move(saved));
  }
  return collected;
}

}  // namespace baton::serialization
