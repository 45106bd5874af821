// What a LazyTensor knows about its tensor, and where the data is.
#ifndef BATON_SERIALIZATION_INTERNAL_TENSOR_SPEC_H_
#define BATON_SERIALIZATION_INTERNAL_TENSOR_SPEC_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"

namespace baton::serialization {
class Value;
}  // namespace baton::serialization

namespace baton::serialization::internal {

struct TensorSpec;
using SpecPtr = std::shared_ptr<const TensorSpec>;

using Cast = std::function<at::Tensor(const at::Tensor&, at::ScalarType)>;

inline constexpr size_t kMaxDimensions = 64;

// A strided view of `source`.
struct Stored {
  SourcePtr source;
  bool big_endian = false;
  bool conjugate = false;
  bool negative = false;
};

// One box of a tensor that was saved in pieces.
struct Chunk {
  // Calls `open` once and remembers the result, so that a CRC can follow a chunk from slice to
  // slice.
  absl::StatusOr<SpecPtr> Get() const;

  at::DimVector offsets;
  at::DimVector sizes;
  // Returns a `Stored` tensor of `sizes`. If given a list, adds to it the sources that a
  // verification must read.
  std::function<absl::StatusOr<SpecPtr>(std::vector<SourcePtr>*)> open;
  int64_t stored_bytes = 0;
  mutable std::mutex mutex;
  mutable SpecPtr opened;
};

// The box at `origin` of a tensor that `chunks` tile.
struct Chunked {
  std::shared_ptr<const std::vector<std::unique_ptr<Chunk>>> chunks;
  std::vector<int64_t> origin;
};

struct Sparse {
  std::vector<SpecPtr> parts;  // One or two tensors of indices, then the values.
  std::optional<bool> coalesced;
  std::string file;
};

struct Quantized {
  SpecPtr integers;  // For four-bit and two-bit dtypes, the packed bytes.
  double scale = 1;
  int64_t zero_point = 0;
  SpecPtr scales;  // With `zero_points` and `axis`, if quantized per channel.
  SpecPtr zero_points;
  int64_t axis = 0;
  std::string file;
};

// The rare kinds are held apart, so that they do not make every tensor larger.
using SparsePtr = std::shared_ptr<const Sparse>;
using QuantizedPtr = std::shared_ptr<const Quantized>;

struct NoData {
  std::string file;
};

struct TensorSpec {
  at::ScalarType dtype = at::kFloat;
  at::Layout layout = at::kStrided;
  bool requires_grad = false;
  bool is_parameter = false;
  bool is_numpy = false;
  at::DimVector shape;
  at::DimVector strides;
  int64_t offset = 0;
  std::string device = "cpu";
  std::variant<NoData, Stored, Chunked, SparsePtr, QuantizedPtr, at::Tensor> data;
  std::shared_ptr<const Value> instance;  // If set, what `Value::instance` gives.
  const Cast* cast = nullptr;  // The `KeyMap::cast` of the load that is reading the tensor, if any.

  int64_t itemsize() const { return static_cast<int64_t>(c10::elementSize(dtype)); }
  int64_t numel() const;
  // The number of elements from the first to the last in storage, gaps included.
  int64_t span() const;
  // The file that holds the data, for errors.
  std::string file() const;
};

at::DimVector RowMajorStrides(at::IntArrayRef shape);

// Rejects negative sizes, and a count of bytes that int64 cannot hold.
absl::Status CheckShape(at::IntArrayRef shape);

// Calls `CheckShape`, and checks that every element of a `Stored` tensor lies inside its source.
// All later arithmetic relies on this.
absl::Status CheckView(const TensorSpec& spec);

// Returns the spec of a slice. The range must lie inside the tensor, which must be neither `Sparse`
// nor `Quantized`.
TensorSpec Narrowed(TensorSpec spec, int64_t dim, int64_t start, int64_t length);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_TENSOR_SPEC_H_
