// Replaces a graph's operators with Baton's own `//kernels`, where a kernel covers them.
#ifndef BATON_EXPORTED_INTERNAL_KERNELS_H_
#define BATON_EXPORTED_INTERNAL_KERNELS_H_

#include <cstdint>

#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

// From this many classes, a linear layer and its cross-entropy become one kernel.
inline constexpr int64_t kManyClasses = 1024;

// Rewrites the nodes that a kernel covers, and prunes the graph. The nodes keep their names, but a
// fused one loses its schema.
void UseKernels(Graph& graph);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_KERNELS_H_
