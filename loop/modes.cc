#include "baton/loop/modes.h"

#include <c10/core/GradMode.h>

namespace baton::loop {
namespace {

thread_local Modes current;

}  // namespace

Modes CurrentModes() { return current; }

ModeScope::ModeScope(const ModeChanges& changes)
    : earlier_(current), earlier_gradients_(c10::GradMode::is_enabled()) {
  current = {.train = changes.train.value_or(earlier_.train),
             .optimize = changes.optimize.value_or(earlier_.optimize),
             .log_activations = changes.log_activations.value_or(earlier_.log_activations),
             .log_parameters = changes.log_parameters.value_or(earlier_.log_parameters)};
  if (changes.train) c10::GradMode::set_enabled(*changes.train);
}

ModeScope::~ModeScope() {
  current = earlier_;
  c10::GradMode::set_enabled(earlier_gradients_);
}

}  // namespace baton::loop
