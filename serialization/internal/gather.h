// Reads the elements of a strided view, and few other bytes, from a Source.
#ifndef BATON_SERIALIZATION_INTERNAL_GATHER_H_
#define BATON_SERIALIZATION_INTERNAL_GATHER_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "baton/serialization/internal/source.h"

namespace baton::serialization::internal {

struct Axis {
  int64_t size;
  int64_t stride;  // In bytes.
};

// Packs into `out`, in row-major order, the items of `item_bytes` that `axes` reach from the byte
// `offset`. Fastest when the strides descend. No size may be zero.
absl::Status Gather(const Source& source, int64_t offset, std::span<const Axis> axes,
                    int64_t item_bytes, char* out, int threads);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_GATHER_H_
