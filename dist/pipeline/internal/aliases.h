// Keeps values that share memory sharing it after a transfer between stages, so that a change in
// place to one of them shows in the others, and in their gradients, as it does in one process.
//
// Values of one type whose bytes overlap travel as one flat tensor, with a table of their shapes,
// strides and offsets. Each keeps its own gradient, since a view may have a hook or a custom
// backward function. But autograd reroutes a view's gradient through its base once either is
// changed in place, so the base travels too, and the receiver makes the others views of it again.
//
//   AddBases(values);                            // The sender.
//   graph.Leave(values);
//   Send(PackAliases(std::move(values)));
//
//   const auto links = UnpackAliases(values);    // The receiver.
//   graph.Enter(values);
//   Relink(links, values);
#ifndef BATON_DIST_PIPELINE_INTERNAL_ALIASES_H_
#define BATON_DIST_PIPELINE_INTERNAL_ALIASES_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "baton/module/values.h"

namespace baton::dist::internal {

// Says that `value` is `source`, or else a view of it. Both point into the unpacked values.
struct AliasLink {
  at::Tensor* value;
  const at::Tensor* source;
  bool identical;
};

// Adds, under reserved names, the base of each view that requires a gradient and overlaps another
// of `values`.
void AddBases(module::Values& values);

// Returns `values` as they are if none overlap.
module::Values PackAliases(module::Values values);

// Undoes `PackAliases`. Before `Relink`, the caller may replace values, but must not add positional
// ones.
std::vector<AliasLink> UnpackAliases(module::Values& values);

// Tells autograd of the links, and removes what `AddBases` added.
void Relink(const std::vector<AliasLink>& links, module::Values& values);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_ALIASES_H_
