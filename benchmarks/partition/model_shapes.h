// Profiles of transformers, worked out from their shapes for an assumed accelerator. Nothing here
// is measured.
#ifndef BATON_BENCHMARKS_PARTITION_MODEL_SHAPES_H_
#define BATON_BENCHMARKS_PARTITION_MODEL_SHAPES_H_

#include <cstdint>

#include "baton/partition/profile.h"

namespace baton::partition {

struct ModelShape {
  int blocks;
  int64_t width;
  int64_t key_width;  // Less than `width` under grouped-query attention.
  int64_t hidden;
  int mlp_matrices;  // 3 if gated.
  int64_t vocabulary;
  bool tied;
  int64_t context;
  int64_t sequences;  // In a microbatch.
};

// The embedding, each block and the head are layers.
Profile ProfileOf(const ModelShape& shape);

}  // namespace baton::partition

#endif  // BATON_BENCHMARKS_PARTITION_MODEL_SHAPES_H_
