#include "baton/serialization/write/computed_tensor.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/internal/tensor_spec.h"

namespace baton::serialization::internal {
namespace {

// Holds the result from the first read until the last byte is read, so that streaming it computes
// it once and then lets it go.
class ComputedSource final : public Source {
 public:
  ComputedSource(const TensorSpec& spec, std::function<absl::StatusOr<at::Tensor>()> compute)
      : Source(spec.numel() * spec.itemsize()),
        dtype_(spec.dtype),
        shape_(spec.shape),
        compute_(std::move(compute)) {}

  std::string name() const override { return "a transformed tensor"; }

 private:
  absl::Status ReadInside(int64_t offset, std::span<char> out, int /*threads*/) const override {
    const std::lock_guard lock(mutex_);
    if (!result_.defined()) {
      ABSL_ASSIGN_OR_RETURN(const at::Tensor result, compute_());
      if (result.scalar_type() != dtype_ || result.sizes() != at::IntArrayRef(shape_)) {
        return absl::InvalidArgumentError(
            absl::StrCat("a transform gave ", LazyTensor(result).ToString(),
                         " for the data, but another dtype or shape for a meta tensor"));
      }
      const at::Tensor dense = result.layout() == at::kStrided ? result : result.to_dense();
      result_ = dense.detach().cpu().resolve_conj().resolve_neg().contiguous();
    }
    std::memcpy(out.data(), static_cast<const char*>(result_.const_data_ptr()) + offset,
                out.size());
    if (offset + std::ssize(out) == size()) result_.reset();
    return absl::OkStatus();
  }

  at::ScalarType dtype_;
  at::DimVector shape_;
  std::function<absl::StatusOr<at::Tensor>()> compute_;
  mutable std::mutex mutex_;
  mutable at::Tensor result_;
};

}  // namespace

LazyTensor ComputedTensor(at::ScalarType dtype, at::IntArrayRef shape,
                          std::function<absl::StatusOr<at::Tensor>()> compute) {
  auto spec = std::make_shared<TensorSpec>(
      TensorSpec{.dtype = dtype, .shape = at::DimVector(shape), .strides = RowMajorStrides(shape)});
  spec->data = Stored{.source = std::make_shared<ComputedSource>(*spec, std::move(compute))};
  return LazyTensor(std::move(spec));
}

LazyTensor ComputedRows(at::ScalarType dtype, at::IntArrayRef shape, int64_t block_rows,
                        const ComputeRows& compute) {
  auto chunks = std::make_shared<std::vector<std::unique_ptr<Chunk>>>();
  for (int64_t first = 0; first < shape[0]; first += block_rows) {
    Chunk& chunk = *chunks->emplace_back(std::make_unique<Chunk>());
    chunk.sizes.assign(shape.begin(), shape.end());
    chunk.sizes[0] = std::min(block_rows, shape[0] - first);
    chunk.offsets.resize(shape.size());
    chunk.offsets[0] = first;
    const LazyTensor block =
        ComputedTensor(dtype, chunk.sizes, std::bind_front(compute, first, chunk.sizes[0]));
    chunk.open = [block](auto* /*to_verify*/) {
      return std::make_shared<const TensorSpec>(block.spec());
    };
  }
  auto spec = std::make_shared<TensorSpec>(
      TensorSpec{.dtype = dtype, .shape = at::DimVector(shape), .strides = RowMajorStrides(shape)});
  spec->data = Chunked{std::move(chunks), std::vector<int64_t>(shape.size())};
  return LazyTensor(std::move(spec));
}

}  // namespace baton::serialization::internal
