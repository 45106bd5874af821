// Identifies a message between stages: the stage and the microbatch that it is for, and whether it
// carries activations or their gradients.
#ifndef BATON_DIST_PIPELINE_INTERNAL_ADDRESS_H_
#define BATON_DIST_PIPELINE_INTERNAL_ADDRESS_H_

#include <compare>

namespace baton::dist::internal {

struct Address {
  bool is_gradient = false;
  int stage = 0;
  int microbatch = 0;

  auto operator<=>(const Address&) const = default;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_ADDRESS_H_
