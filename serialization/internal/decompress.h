// Compressed bytes as a Source. Reading front to back decompresses once, in bounded memory.
#ifndef BATON_SERIALIZATION_INTERNAL_DECOMPRESS_H_
#define BATON_SERIALIZATION_INTERNAL_DECOMPRESS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"

namespace baton::serialization::internal {

// Decompresses raw deflate data that is said to give `size` bytes.
SourcePtr InflatedSource(SourcePtr compressed, int64_t size);

// Decompresses Zstandard frames. It does so once here to learn their size, and returns
// ResourceExhausted if that passes `max_size`.
absl::StatusOr<SourcePtr> ZstdSource(SourcePtr compressed, int64_t max_size);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_DECOMPRESS_H_
