// How a file of initial weights fits the whole model, of which each rank sees only its layers.
#ifndef BATON_LOOP_JOB_INTERNAL_INITIAL_WEIGHTS_H_
#define BATON_LOOP_JOB_INTERNAL_INITIAL_WEIGHTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/group.h"
#include "baton/loop/job/options.h"
#include "baton/module/stack.h"
#include "baton/serialization/load.h"

namespace baton::loop::internal {

// A stack holds a shared parameter under its first name, but a file may have any of its names.
struct SharedKeys {
  // `keys`, changed to load each such parameter from the first of its names that the file has.
  serialization::KeyMap keys;
  // The keys of its other names whose tensors are equal to that one, and so are not lost.
  std::vector<std::string> copies;
};
absl::StatusOr<SharedKeys> FindSharedKeys(const serialization::Value& weights,
                                          const module::Stack& stack,
                                          const serialization::KeyMap& keys);

// Merges every rank's report of loading `options.init`. Rank 0 warns of the file's tensors that no
// rank took, and of the model's that kept their values. All ranks return the same error if
// `strict_init` forbids the former, or if nothing at all was loaded.
absl::Status CheckInitialWeights(const dist::Group& world, const JobOptions& options,
                                 const serialization::LoadReport& own);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_INITIAL_WEIGHTS_H_
