#include "baton/serialization/internal/tensor_spec.h"

#include <algorithm>
#include <bit>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace baton::serialization::internal {
namespace {

// Leaves room in an int64 to multiply by the largest element size, and to add two such products.
constexpr int64_t kMaxElements = INT64_MAX / 64;

}  // namespace

absl::StatusOr<SpecPtr> Chunk::Get() const {
  const std::lock_guard lock(mutex);
  if (!opened) {
    ABSL_ASSIGN_OR_RETURN(opened, open(nullptr));
  }
  return opened;
}

int64_t TensorSpec::numel() const {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

int64_t TensorSpec::span() const {
  if (numel() == 0) return 0;
  int64_t last = 0;
  for (size_t i = 0; i < strides.size(); ++i) last += (shape[i] - 1) * strides[i];
  return last + 1;
}

std::string TensorSpec::file() const {
  if (const auto* stored = std::get_if<Stored>(&data)) return stored->source->name();
  if (const auto* sparse = std::get_if<SparsePtr>(&data)) return (*sparse)->file;
  if (const auto* quantized = std::get_if<QuantizedPtr>(&data)) return (*quantized)->file;
  if (const auto* none = std::get_if<NoData>(&data)) return none->file;
  return std::holds_alternative<Chunked>(data) ? "a sharded tensor" : "a tensor in memory";
}

at::DimVector RowMajorStrides(at::IntArrayRef shape) {
  at::DimVector strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) {
    strides[i - 2] = strides[i - 1] * std::max<int64_t>(shape[i - 1], 1);
  }
  return strides;
}

absl::Status CheckShape(at::IntArrayRef shape) {
  if (shape.size() > kMaxDimensions) return absl::DataLossError("a tensor has over 64 dimensions");
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMaxElements) {
      return absl::DataLossError(
          absl::StrCat("a tensor has the impossible shape [", absl::StrJoin(shape, ", "), "]"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckView(const TensorSpec& spec) {
  ABSL_RETURN_IF_ERROR(CheckShape(spec.shape));
  bool valid = spec.strides.size() == spec.shape.size() && spec.offset >= 0;
  int64_t last = spec.offset;
  for (size_t i = 0; valid && i < spec.shape.size(); ++i) {
    int64_t reach = 0;
    valid =
        spec.strides[i] >= 0 &&
        !__builtin_mul_overflow(std::max<int64_t>(spec.shape[i] - 1, 0), spec.strides[i], &reach) &&
        !__builtin_add_overflow(last, reach, &last);
  }
  const auto* stored = std::get_if<Stored>(&spec.data);
  // Element sizes are powers of two, and a division would cost as much as all the rest.
  const int shift = std::countr_zero(c10::elementSize(spec.dtype));
  const int64_t capacity = stored ? stored->source->size() >> shift : kMaxElements;
  if (valid && last < (spec.numel() == 0 ? kMaxElements : capacity)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("a tensor of shape [", absl::StrJoin(spec.shape, ", "),
                                          "], strides [", absl::StrJoin(spec.strides, ", "),
                                          "] and offset ", spec.offset,
                                          " lies outside its storage of ", capacity, " elements"));
}

TensorSpec Narrowed(TensorSpec spec, int64_t dim, int64_t start, int64_t length) {
  spec.shape[dim] = length;
  if (auto* chunked = std::get_if<Chunked>(&spec.data)) {
    chunked->origin[dim] += start;
    spec.strides = RowMajorStrides(spec.shape);
    return spec;
  }
  if (length > 0) spec.offset += start * spec.strides[dim];
  if (auto* tensor = std::get_if<at::Tensor>(&spec.data)) {
    *tensor = tensor->detach().narrow(dim, start, length);
  }
  return spec;
}

}  // namespace baton::serialization::internal
