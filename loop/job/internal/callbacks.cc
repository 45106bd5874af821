#include "baton/loop/job/internal/callbacks.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/dist/coordination.h"

namespace baton::loop::internal {
namespace {

using ::nlohmann::json;
using serialization::Value;

// CBOR, since JSON's text has no NaN.
std::string Encode(const std::vector<Command>& commands) {
  json list = json::array();
  for (const auto& [kind, name, value] : commands) list.push_back(json::array({kind, name, value}));
  std::string bytes;
  json::to_cbor(list, bytes);
  return bytes;
}

}  // namespace

absl::Status Callbacks::Add(std::string name, std::shared_ptr<Callback> callback) {
  if (callback == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat("the callback '", name, "' is null"));
  }
  if (std::ranges::any_of(callbacks_, [&](const auto& other) { return other.first == name; })) {
    return absl::InvalidArgumentError(absl::StrCat("two callbacks are named '", name, "'"));
  }
  callbacks_.emplace_back(std::move(name), std::move(callback));
  return absl::OkStatus();
}

std::string Callbacks::names() const {
  std::string names;
  for (const auto& [name, callback] : callbacks_) absl::StrAppend(&names, "'", name, "'");
  return names.empty() ? "none" : names;
}

void Callbacks::Note(const Command& command) {
  if (calling_) commands_.push_back(command);
}

absl::Status Callbacks::Call(const char* event, bool patient,
                             absl::FunctionRef<absl::Status(Callback&)> call,
                             absl::FunctionRef<void(const Command&)> carry_out) {
  for (const auto& [name, callback] : callbacks_) {
    calling_ = true;
    const absl::Status status = base::Catching([&, &it = *callback] { return call(it); });
    calling_ = false;
    const std::string where =
        absl::StrCat(event, " of the callback '", name, "'", world_.size() > 1 ? " on rank " : "",
                     world_.size() > 1 ? absl::StrCat(world_.rank()) : "");
    ABSL_RETURN_IF_ERROR(Exchange(base::Within(where, status), patient, carry_out));
  }
  return absl::OkStatus();
}

absl::Status Callbacks::Exchange(const absl::Status& status, bool patient,
                                 absl::FunctionRef<void(const Command&)> carry_out) {
  const std::vector<Command> own = std::exchange(commands_, {});
  if (world_.size() == 1) return status;
  if (patient) {
    ABSL_RETURN_IF_ERROR(dist::Rejoin(world_, status));
  }
  const at::Tensor counts = at::tensor({int64_t{!status.ok()}, int64_t{!own.empty()}});
  ABSL_RETURN_IF_ERROR(world_.AllReduce(counts));
  if (counts[0].is_nonzero()) return dist::Rejoin(world_, status);
  if (!counts[1].is_nonzero()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const auto ranks, world_.AllGatherBytes(Encode(own)));
  for (auto bytes = ranks.rbegin(); bytes != ranks.rend(); ++bytes) {
    for (const json& fields : json::from_cbor(*bytes)) {
      carry_out({fields[0].get<Command::Kind>(), fields[1], fields[2]});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Callbacks::SaveState() const {
  Value states = Value::Dict();
  for (const auto& [name, callback] : callbacks_) {
    const auto state = base::Catching([&it = *callback] { return it.SaveState(); });
    ABSL_RETURN_IF_ERROR(
        base::Within(absl::StrCat("SaveState of the callback '", name, "'"), state.status()));
    if (!state->is_none()) states.Set(name, *state);
  }
  return states;
}

absl::Status Callbacks::LoadState(const Value& states) {
  for (const auto& [name, callback] : callbacks_) {
    const Value* state = states.Find(name);
    if (state == nullptr) continue;
    ABSL_RETURN_IF_ERROR(
        base::Within(absl::StrCat("the state of the callback '", name, "'"),
                     base::Catching([&, &it = *callback] { return it.LoadState(*state); })));
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
