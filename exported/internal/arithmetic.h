// Python's arithmetic on dynamic sizes, and on the numbers that come from them.
#ifndef BATON_EXPORTED_INTERNAL_ARITHMETIC_H_
#define BATON_EXPORTED_INTERNAL_ARITHMETIC_H_

#include <optional>
#include <string_view>
#include <vector>

#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

// Returns a node that calls `target`, such as "_operator.floordiv" or "torch.sym_max", or nothing
// if there is no such function of that many arguments. The node has no results or module yet.
std::optional<Node> CallArithmetic(std::string_view target, std::vector<Argument> arguments);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_ARITHMETIC_H_
