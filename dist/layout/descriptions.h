// Reads the JSON files that describe a model and a cluster, for planning with neither at hand.
// docs/layouts.md lists their keys. Errors are InvalidArgument, and name the key that is at fault.
#ifndef BATON_DIST_LAYOUT_DESCRIPTIONS_H_
#define BATON_DIST_LAYOUT_DESCRIPTIONS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "baton/dist/layout/cluster.h"
#include "baton/dist/layout/transformer.h"

namespace baton::dist::internal {

// Reads a Hugging Face config.json of the Llama family or of GPT-2.
absl::StatusOr<Transformer> ReadTransformer(std::string_view json);

struct GpuCluster {
  Cluster cluster;
  Accelerator gpu;
};

absl::StatusOr<GpuCluster> ReadGpuCluster(std::string_view json);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_DESCRIPTIONS_H_
