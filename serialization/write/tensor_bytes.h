// Streams a tensor's elements to where they are written.
#ifndef BATON_SERIALIZATION_WRITE_TENSOR_BYTES_H_
#define BATON_SERIALIZATION_WRITE_TENSOR_BYTES_H_

#include <ATen/core/Tensor.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/serialization/lazy_tensor.h"

namespace baton::serialization::internal {

static_assert(std::endian::native == std::endian::little, "Files are written as little-endian.");

// The tensor data written so far.
struct Tally {
  std::function<absl::Status(int64_t bytes)> on_progress;
  int64_t bytes = 0;
};

// Whether the tensor is its elements and nothing more: not sparse, quantized or meta.
inline bool IsDense(const LazyTensor& tensor) {
  return tensor.has_data() && tensor.layout() == at::kStrided && !tensor.is_quantized();
}

// Gives `tensor.nbytes()` bytes, in row-major order, to `sink.Append`.
template <typename Sink>
absl::Status AppendElements(const LazyTensor& tensor, Sink& sink, Tally& tally) {
  return tensor.ForEachBlock([&](const at::Tensor& block) -> absl::Status {
    const std::string_view bytes(static_cast<const char*>(block.const_data_ptr()), block.nbytes());
    tally.bytes += std::ssize(bytes);
    if (tally.on_progress) {
      ABSL_RETURN_IF_ERROR(tally.on_progress(tally.bytes));
    }
    return sink.Append(bytes);
  });
}

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_TENSOR_BYTES_H_
