// Saving and restoring autocast's state, so that a recomputation casts as its first pass did.
#ifndef BATON_CHECKPOINT_INTERNAL_AUTOCAST_H_
#define BATON_CHECKPOINT_INTERNAL_AUTOCAST_H_

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

#include <vector>

namespace baton::checkpoint::internal {

class AutocastState {
 public:
  // Captures this thread's present state.
  AutocastState();

  AutocastState WithoutCache() const;

  // Sets this thread's state, and empties the cache of cast weights if the new or the old state
  // uses it. A cast that was cached in one pass has the wrong history, or none, for any other.
  void Apply() const;

 private:
  struct Setting {
    c10::DeviceType device;
    bool enabled;
    c10::ScalarType dtype;
  };

  bool UsesCache() const;

  std::vector<Setting> settings_;
  bool cache_;
};

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_AUTOCAST_H_
