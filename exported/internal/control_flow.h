// Nodes that run subgraphs: `no_grad` and `autocast` blocks, `cond` and `while_loop`.
#ifndef BATON_EXPORTED_INTERNAL_CONTROL_FLOW_H_
#define BATON_EXPORTED_INTERNAL_CONTROL_FLOW_H_

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

// Returns a node for the higher-order operator `name`, such as "cond", or nothing if there is no
// such operator. `graphs` are its subgraphs, and `arguments` its other arguments, in order. Throws
// if they do not fit the operator. The node has no results or module yet.
std::optional<Node> CallHigherOrder(std::string_view name, std::vector<Argument> arguments,
                                    std::vector<std::shared_ptr<const Graph>> graphs);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_CONTROL_FLOW_H_
