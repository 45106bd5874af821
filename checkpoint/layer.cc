#include "baton/checkpoint/layer.h"

#include <string>
#include <utility>

#include "baton/checkpoint/recompute.h"

namespace baton::checkpoint {

module::Values RunLayer(Mode mode, const std::function<module::Values(module::Values)>& forward,
                        module::Values values, std::string_view name) {
  if (mode == Mode::kNone) return forward(std::move(values));
  return RecomputeWith({.mode = mode, .name = std::string(name)}, forward, std::move(values));
}

}  // namespace baton::checkpoint
