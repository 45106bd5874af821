// Thread-local flags that tell code deep inside a step whether it is training, updating or logging.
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
  // False during validation and sampling.
  bool train = true;
  // Whether this step updates the parameters.
  bool optimize = true;
  // Whether this step should add histograms of activations, and of parameters and gradients.
  bool log_activations = false;
  bool log_parameters = false;
};

// The modes that a `ModeScope` sets. A mode that is not given keeps its current value.
struct ModeChanges {
  std::optional<bool> train;
  std::optional<bool> optimize;
  std::optional<bool> log_activations;
  std::optional<bool> log_parameters;
};

// Returns this thread's modes.
Modes CurrentModes();

// Changes this thread's modes until it is destroyed. If `train` is given, LibTorch's gradient mode
// is set to the same value.
class ModeScope {
 public:
  explicit ModeScope(const ModeChanges& changes);

  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope();

 private:
  const Modes earlier_;
  const bool earlier_gradients_;
  // Keeps backward passes on this thread, so that backward hooks see the modes on a GPU too.
  const module::internal::BackwardOnThisThread on_this_thread_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_MODES_H_
