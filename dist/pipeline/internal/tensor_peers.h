// The collectives that a split layer calls, over the mesh's tensor group.
#ifndef BATON_DIST_PIPELINE_INTERNAL_TENSOR_PEERS_H_
#define BATON_DIST_PIPELINE_INTERNAL_TENSOR_PEERS_H_

#include "baton/dist/group.h"
#include "baton/module/internal/tensor_split.h"

namespace baton::dist::internal {

module::internal::TensorPeers PeersOf(const Group& group);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_TENSOR_PEERS_H_
