// Runs one layer of a list in a mode chosen at run time, by the planner for instance.
//
//   values = checkpoint::RunLayer(
//       plan.modes[i], [&stack, i](module::Values in) { return stack.ForwardLayer(i, in); },
//       std::move(values), layers.name(i));
#ifndef BATON_CHECKPOINT_LAYER_H_
#define BATON_CHECKPOINT_LAYER_H_

#include <functional>
#include <string_view>

#include "baton/checkpoint/mode.h"
#include "baton/module/values.h"

namespace baton::checkpoint {

// Returns `forward(values)`, recomputed in `mode` under the contract of `RecomputeWith`. It keeps a
// copy of `forward`, so what that refers to must last until backward. If the recomputation fails,
// backward throws a `std::runtime_error` whose message has `name`.
module::Values RunLayer(Mode mode, const std::function<module::Values(module::Values)>& forward,
                        module::Values values, std::string_view name = "");

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_LAYER_H_
