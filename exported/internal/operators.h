// Nodes that call ATen's operators through LibTorch's dispatcher, with no code for any one of them.
#ifndef BATON_EXPORTED_INTERNAL_OPERATORS_H_
#define BATON_EXPORTED_INTERNAL_OPERATORS_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

using NamedArguments = std::vector<std::pair<std::string, Argument>>;

// Returns a node that calls the operator `name`, such as "aten::add". The node has no results or
// module yet. An error says why the operator cannot be run: it is unknown, is not for tensors, or
// does not take these arguments.
absl::StatusOr<Node> CallOperator(const std::string& name, const std::string& overload,
                                  NamedArguments arguments);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_OPERATORS_H_
