// Encodes a long text on several threads, and hands over its ids in order.
//
//   return EncodeInParts(encoder, text, /*part_size=*/1 << 17, threads, sink);
#ifndef BATON_LM_TEXT_PARALLEL_ENCODING_H_
#define BATON_LM_TEXT_PARALLEL_ENCODING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/lm/text/encoder.h"

namespace baton::lm::internal {

// Implements `Tokenizer::EncodeLong`, which describes `threads` and `sink`. Each part ends at the
// first cut that is at least `part_size` bytes after its start. `part_size` must be positive.
absl::Status EncodeInParts(
    const Encoder& encoder, std::string_view text, size_t part_size, int threads,
    absl::FunctionRef<absl::Status(std::span<const int32_t> ids, size_t bytes_done)> sink);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_PARALLEL_ENCODING_H_
