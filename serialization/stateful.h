// Saving and restoring the named parts of a program's state.
//
//   StateMap state = {{"optimizer", &optimizer}, {"step", Value(0)}};
//   absl::Status restored = Restore(checkpoint, state);  // Calls optimizer.LoadState.
//   const Value& step = std::get<Value>(state["step"]);
#ifndef BATON_SERIALIZATION_STATEFUL_H_
#define BATON_SERIALIZATION_STATEFUL_H_

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

// Python's `state_dict` and `load_state_dict`.
class Stateful {
 public:
  virtual ~Stateful() = default;

  // The result may refer to live tensors, so save it before they change.
  virtual absl::StatusOr<Value> SaveState() const = 0;
  // `state` may come from a file: check it, and return an error for what does not fit.
  virtual absl::Status LoadState(const Value& state) = 0;
};

// Plain values, and objects that the map does not own.
using StateMap = std::map<std::string, std::variant<Value, Stateful*>>;

struct RestoreOptions {
  // The entries to restore. Default: all that have a string as their key.
  std::optional<std::vector<std::string>> keys;
  // Whether it is an error, before anything changes, if the source lacks one of `keys` or, without
  // `keys`, the entry of a `Stateful`.
  bool strict = true;
};

// Moves entries out of the dict `source`. A `Stateful` in `destination` loads its entry; any other
// entry is put into `destination` as a value, with its tensors still lazy. If a `LoadState` fails,
// its entry and the later ones stay in `source`.
absl::Status Restore(Value& source, StateMap& destination, const RestoreOptions& options = {});

// A dict of the values and of each object's `SaveState`, for `Save`.
absl::StatusOr<Value> Collect(const StateMap& state);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_STATEFUL_H_
