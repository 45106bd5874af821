// What the code on this thread is doing, for code deep inside a step to ask.
//
//   {
//     const ModeScope validating({.train = false});  // Gradient mode is off too.
//     if (CurrentModes().log_activations) tracker.AddHistogram("attention", weights);
//   }
#ifndef BATON_LOOP_MODES_H_
#define BATON_LOOP_MODES_H_

#include <optional>

#include "baton/module/internal/backward_on_this_thread.h"

namespace baton::loop {

// The defaults are the modes outside any scope.
struct Modes {
  bool train = true;
  // Whether this step updates the parameters.
  bool optimize = true;
  bool log_activations = false;
  bool log_parameters = false;
};

// A mode that is not given stays as it is.
struct ModeChanges {
  std::optional<bool> train;
  std::optional<bool> optimize;
  std::optional<bool> log_activations;
  std::optional<bool> log_parameters;
};

Modes CurrentModes();

// Changes this thread's modes until it is destroyed. Giving `train` sets gradient mode to the same.
class ModeScope {
 public:
  explicit ModeScope(const ModeChanges& changes);

  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope();

 private:
  const Modes earlier_;
  const bool earlier_gradients_;
  // So that backward hooks see the modes on a GPU too.
  const module::internal::BackwardOnThisThread on_this_thread_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_MODES_H_
