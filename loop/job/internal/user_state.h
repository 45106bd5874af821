// The state of the user's objects and callbacks, as a checkpoint holds it.
#ifndef BATON_LOOP_JOB_INTERNAL_USER_STATE_H_
#define BATON_LOOP_JOB_INTERNAL_USER_STATE_H_

#include "absl/status/statusor.h"
#include "baton/loop/job/internal/callbacks.h"
#include "baton/loop/job/options.h"

namespace baton::loop::internal {

// Returns a dict with the checkpoint's entries "state" and "callbacks", each left out if it is
// empty. Its tensors are copies.
absl::StatusOr<serialization::Value> SaveUserState(const JobOptions& options,
                                                   const Callbacks& callbacks);

absl::Status LoadUserState(const serialization::Value& checkpoint, const JobOptions& options,
                           Callbacks& callbacks);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_USER_STATE_H_
