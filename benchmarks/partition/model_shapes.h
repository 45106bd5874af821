// Profiles of transformers, worked out from their shapes for an assumed accelerator. Nothing here
// is measured.
#ifndef BATON_BENCHMARKS_PARTITION_MODEL_SHAPES_H_
#define BATON_BENCHMARKS_PARTITION_MODEL_SHAPES_H_

#include <cstdint>

#include "baton/dist/layout/transformer.h"

namespace baton::partition {

struct ModelShape {
  dist::internal::Transformer model;
  int64_t context;
  int64_t sequences;  // In a microbatch.
};

inline Profile ProfileOf(const ModelShape& shape) {
  const dist::internal::Cluster cluster = {.within_machine = {20e-6, 25e9, 12.5e9}};
  const auto costs = EstimateCosts(shape.model, {shape.context}, {150e12, 1.5e12}, cluster);
  return cluster.WithPipelineLink(costs.profile(/*tensor=*/1, shape.sequences).value());
}

}  // namespace baton::partition

#endif  // BATON_BENCHMARKS_PARTITION_MODEL_SHAPES_H_
