#include "baton/loop/job/internal/position.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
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

constexpr int kFormatVersion = 2;

// Python's strings must be valid Unicode, which users' text need not be.
Settings Escaped(const Settings& settings) {
  Settings escaped;
  for (const auto& [name, value] : settings) escaped[absl::CEscape(name)] = absl::CEscape(value);
  return escaped;
}

// Verifies the checkpoint and reads its position. A newer format is a failed-precondition error.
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
  Position position{.step = field("step").as_int(),
                    .samples = field("samples").as_int(),
                    .lr = field("lr").as_float()};
  if (field("format_version").as_int() >= 2) {
    position.lr_scale = field("lr_scale").as_float();
    position.stopped_within = field("stopped_within").as_int();
    position.best = {.higher = field("best_mode").as_string() == "max",
                     .step = field("best_step").as_int(),
                     .value = field("best_value").as_float(),
                     .misses = field("best_misses").as_int()};
    absl::CUnescape(field("best_metric").as_string(), &position.best.metric);
  }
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

// Whether `status` means that the checkpoint is damaged. A mere failure to read says nothing about
// the checkpoint, and may be temporary.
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

// The best checkpoint may have been deleted, or set aside as damaged.
void ForgetLostBest(const RunFolder& folder, Best& best) {
  if (best.step == 0 || exists(folder.Checkpoint(best.step))) return;
  std::cerr << absl::StrCat("Warning: the best checkpoint, of step ", best.step,
                            ", is gone, so the search for the best starts again.\n");
  best = {};
}

// Gives every rank what `find` returns on rank 0.
absl::StatusOr<Position> FromRankZero(const dist::Group& world, const RunFolder& folder,
                                      const Settings& settings,
                                      absl::FunctionRef<absl::StatusOr<Position>()> find) {
  Position p;
  ABSL_RETURN_IF_ERROR(dist::RankZeroFirst(world, [&]() -> absl::Status {
    if (world.rank() != 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(p, find());
    ForgetLostBest(folder, p.best);
    return absl::OkStatus();
  }));
  auto fields = std::tie(p.step, p.samples, p.lr, p.lr_scale, p.stopped_within, p.best.metric,
                         p.best.higher, p.best.step, p.best.value, p.best.misses);
  std::string bytes;
  nlohmann::json::to_cbor(fields, bytes);
  ABSL_ASSIGN_OR_RETURN(bytes, world.BroadcastBytes(bytes, 0));
  const nlohmann::json values = nlohmann::json::from_cbor(bytes);
  std::apply([value = values.begin()](auto&... field) mutable { (value++->get_to(field), ...); },
             fields);
  p.settings = settings;
  return p;
}

}  // namespace

Value Position::ToValue() const {
  Value saved = Value::Dict();
  for (const auto& [name, value] : Escaped(settings)) saved.Set(name, value);
  Value entry = Value::Dict({{"format_version", 1},
                             {"step", step},
                             {"samples", samples},
                             {"lr", lr},
                             {"optimizer", optimizer},
                             {"settings", saved}});
  // An earlier release can still resume a run that uses no field of version 2.
  if (!has_extras && lr_scale == 1 && stopped_within == 0 && best.metric.empty()) return entry;
  entry.Set("format_version", 2);
  entry.Set("lr_scale", lr_scale);
  entry.Set("stopped_within", stopped_within);
  entry.Set("best_metric", absl::CEscape(best.metric));
  entry.Set("best_mode", best.higher ? "max" : "min");
  entry.Set("best_step", best.step);
  entry.Set("best_value", best.value);
  entry.Set("best_misses", best.misses);
  return entry;
}

absl::StatusOr<Position> FindPosition(const dist::Group& world, const RunFolder& folder,
                                      const Settings& settings,
                                      const std::set<std::string>& newer) {
  return FromRankZero(world, folder, settings, [&] { return Search(folder, settings, newer); });
}

absl::StatusOr<Position> ReadPosition(const dist::Group& world, const RunFolder& folder,
                                      int64_t step, const Settings& settings) {
  return FromRankZero(world, folder, settings, [&]() -> absl::StatusOr<Position> {
    if (!exists(folder.Checkpoint(step))) {
      return absl::NotFoundError(absl::StrCat("there is no checkpoint of step ", step,
                                              ", only of [", absl::StrJoin(folder.Steps(), ", "),
                                              "]"));
    }
    return Read(folder.Checkpoint(step));
  });
}

}  // namespace baton::loop::internal
