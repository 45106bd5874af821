// What a decoder-only transformer would cost on an accelerator, worked out from its shape. Nothing
// here is measured.
//
//   ABSL_ASSIGN_OR_RETURN(const Transformer model, ReadTransformer(config_json));
//   const ModelCosts costs = EstimateCosts(model, {.context = 8192}, gpu, cluster);
//   ABSL_ASSIGN_OR_RETURN(const Choice choice, SearchLayout(costs, cluster, {.batch = 64}));
#ifndef BATON_DIST_LAYOUT_TRANSFORMER_H_
#define BATON_DIST_LAYOUT_TRANSFORMER_H_

#include <cstdint>

#include "baton/dist/layout/search.h"

namespace baton::dist::internal {

// A transformer's shape. Its layers are the embedding, each block and the head.
struct Transformer {
  int blocks = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t hidden = 0;
  bool gated = true;  // Whether the MLP has three matrices, or else two.
  int64_t vocabulary = 0;
  bool tied = false;
  int64_t positions = INT32_MAX;  // The most tokens in a row.
};

struct Training {
  int64_t context = 0;
  bool bf16 = true;
  // Above 0, the model is frozen, and every linear layer but the head has an adapter of this rank.
  int64_t lora_rank = 0;
};

// The arithmetic throughput and the memory bandwidth that an accelerator sustains.
struct Accelerator {
  double flops = 0;
  double memory_bytes_per_second = 0;
};

ModelCosts EstimateCosts(const Transformer& model, const Training& training,
                         const Accelerator& accelerator, const Cluster& cluster);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_TRANSFORMER_H_
