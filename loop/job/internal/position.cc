#include "baton/loop/job/internal/position.h"

#include <ATen/ops/tensor.h>

#include <iostream>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/base/text.h"
#include "baton/dist/coordination.h"
#include "baton/serialization/open.h"

namespace baton::loop::internal {
namespace {

using serialization::Value;
using Settings = std::map<std::string, std::string>;

constexpr int kFormatVersion = 1;

// Python's strings must be valid Unicode, which users' text need not be.
Settings Escaped(const Settings& settings) {
  Settings escaped;
  for (const auto& [name, value] : settings) escaped[absl::CEscape(name)] = absl::CEscape(value);
  return escaped;
}

// A failed-precondition error if the checkpoint is sound but not one that this release resumes.
absl::StatusOr<Position> Read(const std::filesystem::path& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const Value root, serialization::Open(checkpoint));
  const auto field = [&](const char* name) {
    const Value* value = root.FindPath({Position::kEntry, name});
    return value == nullptr ? Value() : *value;
  };
  if (field("format_version").as_int() > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(checkpoint.string(), " has format version ",
                                                      field("format_version").as_int(),
                                                      ", and needs a newer release of Baton"));
  }
  ABSL_RETURN_IF_ERROR(serialization::Verify(checkpoint));
  Position position{.step = field("step").as_int(), .samples = field("samples").as_int()};
  const Value settings = field("settings");
  for (const auto& [name, value] : settings.entries()) {
    position.settings[name.as_string()] = value.as_string();
  }
  return position;
}

std::vector<std::string> Differences(Settings saved, Settings now) {
  for (const auto& [name, value] : saved) now.try_emplace(name, "not set");
  std::vector<std::string> differences;
  for (const auto& [name, value] : now) {
    const std::string& was = saved.try_emplace(name, "not set").first->second;
    if (was != value)
      differences.push_back(absl::StrCat(name, " was ", was, " and is now ", value));
  }
  return differences;
}

// As against a failure to read, which says nothing about the checkpoint and may pass.
bool IsDamage(const absl::Status& status) {
  // LibTorch reports a failed allocation as it does any other error.
  if (absl::StrContains(status.message(), "can't allocate memory")) return false;
  return absl::IsDataLoss(status) || absl::IsNotFound(status) || absl::IsInvalidArgument(status) ||
         absl::IsUnimplemented(status) || absl::IsInternal(status);
}

absl::StatusOr<Position> Search(const RunFolder& folder, const Settings& settings,
                                const std::set<std::string>& newer) {
  std::vector<std::pair<int64_t, absl::Status>> damaged;
  for (const int64_t step : folder.Steps()) {
    auto position = base::Catching([&] { return Read(folder.Checkpoint(step)); });
    if (!position.ok() && !IsDamage(position.status())) return position.status();
    if (position.ok() && position->step != step) {
      position = absl::DataLossError(absl::StrCat("it holds step ", position->step));
    }
    if (!position.ok()) {
      damaged.emplace_back(step, position.status());
      continue;
    }
    Settings compared = settings;
    for (const std::string& name : newer) {
      if (!position->settings.contains(absl::CEscape(name))) compared.erase(name);
    }
    if (const auto other = Differences(position->settings, Escaped(compared)); !other.empty()) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot resume ", folder.path().string(), ": ", absl::StrJoin(other, "; "),
                       ". Use the earlier settings, or another folder"));
    }
    for (const auto& [name, value] : settings) {
      if (compared.contains(name)) continue;
      std::cerr << absl::StrCat("Warning: this run did not record its ", absl::CEscape(name),
                                ", which is taken to have been ", absl::CEscape(value), ".\n");
    }
    for (const auto& [bad_step, why] : damaged) {
      ABSL_ASSIGN_OR_RETURN(const auto aside, folder.SetAside(bad_step));
      std::cerr << absl::StrCat("Warning: the checkpoint of step ", bad_step, " is damaged (",
                                base::internal::Printable(why.message(), 4096), "). It is now ",
                                base::internal::Printable(aside.native(), 4096), ", and step ",
                                step, " is used.\n");
    }
    return position;
  }
  if (damaged.empty()) return Position();
  return base::Within(absl::StrCat("every checkpoint in ", folder.path().string(),
                                   " is damaged; remove them to start again"),
                      damaged.front().second);
}

}  // namespace

Value Position::ToValue() const {
  Value saved = Value::Dict();
  for (const auto& [name, value] : Escaped(settings)) saved.Set(name, value);
  return Value::Dict({{"format_version", kFormatVersion},
                      {"step", step},
                      {"samples", samples},
                      {"lr", lr},
                      {"optimizer", optimizer},
                      {"settings", saved}});
}

absl::StatusOr<Position> FindPosition(const dist::Group& world, const RunFolder& folder,
                                      const Settings& settings,
                                      const std::set<std::string>& newer) {
  absl::StatusOr<Position> found = Position();
  if (world.rank() == 0) found = base::Catching([&] { return Search(folder, settings, newer); });
  ABSL_RETURN_IF_ERROR(dist::Rejoin(world, found.status()));
  const at::Tensor counts = at::tensor(std::vector<int64_t>{found->step, found->samples});
  ABSL_RETURN_IF_ERROR(world.Broadcast(counts, 0));
  return Position{.step = counts[0].item<int64_t>(),
                  .samples = counts[1].item<int64_t>(),
                  .settings = settings};
}

}  // namespace baton::loop::internal
