// Runs a graph's nodes one after another, with autograd as the caller has it.
#ifndef BATON_EXPORTED_INTERNAL_INTERPRETER_H_
#define BATON_EXPORTED_INTERNAL_INTERPRETER_H_

#include <ATen/core/jit_type.h>

#include <span>

#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

// `value` as an operator's `parameter` takes it: a number for a tensor, an integer for a float, a
// list with the right type of element. Throws if it cannot be.
c10::IValue Coerce(const c10::IValue& value, const c10::Argument& parameter);

// `slots` has a value for each of the graph's.
c10::IValue Evaluate(const Argument& argument, const Stack& slots, const Pass& pass);

// Frees each value after its last use. An error names the operator and its module.
void RunNodes(std::span<const Node> nodes, Stack& slots, const Pass& pass);

// From the graph's inputs to its outputs.
Stack RunGraph(const Graph& graph, std::span<const c10::IValue> inputs, const Pass& pass);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_INTERPRETER_H_
