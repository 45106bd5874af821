// Runs a graph's nodes one after another, with autograd as the caller has it.
#ifndef BATON_EXPORTED_INTERNAL_INTERPRETER_H_
#define BATON_EXPORTED_INTERNAL_INTERPRETER_H_

#include <ATen/core/jit_type.h>

#include <span>

#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

// Converts `value` to the type of an operator's `parameter`: a number to a tensor, an integer to a
// float, or a list to one with the right type of element. Throws if that is impossible.
c10::IValue Coerce(const c10::IValue& value, const c10::Argument& parameter);

// Returns the value of `argument`. `slots` has a value for each of the graph's slots.
c10::IValue Evaluate(const Argument& argument, const Stack& slots, const Pass& pass);

// Runs `nodes` in order on `slots`, and frees each value after its last use. If a node fails,
// throws an error that names the operator and its module.
void RunNodes(std::span<const Node> nodes, Stack& slots, const Pass& pass);

// Runs the whole graph on `inputs`, and returns its outputs.
Stack RunGraph(const Graph& graph, std::span<const c10::IValue> inputs, const Pass& pass);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_INTERPRETER_H_
