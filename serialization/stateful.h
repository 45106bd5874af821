// Saves and restores the named parts of a program's state, such as an optimizer that implements
// `Stateful`.
//
//   StateMap state = {{"optimizer", &optimizer}, {"step", Value(0)}};
//   ABSL_RETURN_IF_ERROR(Restore(checkpoint, state));  // Calls optimizer.LoadState.
//   const Value& step = std::get<Value>(state["step"]);
//   ABSL_ASSIGN_OR_RETURN(const Value to_save, Collect(state));  // Calls optimizer.SaveState.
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

// An object whose state can be saved and restored, like one with `state_dict` and `load_state_dict`
// in Python.
class Stateful {
 public:
  virtual ~Stateful() = default;

  // Returns the object's state. It may refer to live tensors, so save it before they change.
  virtual absl::StatusOr<Value> SaveState() const = 0;
  // Replaces the object's state. `state` may come from a file, so an implementation must check it,
  // and return an error for what does not fit.
  virtual absl::Status LoadState(const Value& state) = 0;
};

// A program's state by name: plain values, and objects that the map does not own.
using StateMap = std::map<std::string, std::variant<Value, Stateful*>>;

struct RestoreOptions {
  // The entries to restore. Default: all that have a string as their key.
  std::optional<std::vector<std::string>> keys;
  // Whether it is an error, before anything changes, if the source lacks one of `keys` or, without
  // `keys`, the entry of a `Stateful`.
  bool strict = true;
};

// Moves entries out of the dict `source`. A `Stateful` in `destination` loads its entry. Any other
// entry is put into `destination` as a value, with its tensors still lazy.
//
// Returns InvalidArgument if `source` is not a dict or a `Stateful` is null, and NotFound if
// `options.strict` finds an entry missing. If a `LoadState` fails, returns its error (Internal if
// it throws), and its entry and the later ones stay in `source`.
absl::Status Restore(Value& source, StateMap& destination, const RestoreOptions& options = {});

// Returns a dict of the plain values and of each object's `SaveState`, to pass to `Save`. Returns
// InvalidArgument if a `Stateful` is null, or the error of the first `SaveState` that fails.
absl::StatusOr<Value> Collect(const StateMap& state);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_STATEFUL_H_
