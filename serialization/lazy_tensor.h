// A tensor whose description is known and whose data is read only on request.
//
//   const LazyTensor& weight = checkpoint.Find("head.weight")->tensor();
//   std::cout << weight;                                            // float32[50257, 768]
//   absl::StatusOr<at::Tensor> half = weight.Materialize({.dtype = at::kBFloat16});
//   absl::StatusOr<at::Tensor> rows = weight.Narrow(0, 100, 8)->Materialize();  // Reads 8 rows.
//   absl::Status loaded = weight.ReadInto(model->head->weight);
//
// A LazyTensor is immutable, cheap to copy, and thread-safe. Every method that reads returns
// DataLoss, naming the file, if the file is damaged; FailedPrecondition if the tensor has no data;
// and Internal if LibTorch throws.
#ifndef BATON_SERIALIZATION_LAZY_TENSOR_H_
#define BATON_SERIALIZATION_LAZY_TENSOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::serialization {

namespace internal {
struct TensorSpec;
}  // namespace internal

struct ReadOptions {
  // The dtype of the result. Default: the saved dtype. A quantized tensor is dequantized when
  // another dtype is asked for.
  std::optional<at::ScalarType> dtype;
  // The device of the result. Default: the CPU, wherever the tensor was saved from.
  at::Device device = at::kCPU;
  // Maps the file, copy-on-write, instead of reading it. CRCs are then not checked. Data that
  // cannot be mapped (compressed, unaligned, byte-swapped, in chunks, or wanted in another dtype or
  // off the CPU) is read as usual.
  bool mmap = false;
};

class LazyTensor {
 public:
  // Refers to `tensor`, which must be defined, without copying it. Reads return copies.
  explicit LazyTensor(const at::Tensor& tensor);
  // This constructor and `spec` are for Baton's readers only.
  explicit LazyTensor(std::shared_ptr<const internal::TensorSpec> spec) : spec_(std::move(spec)) {}

  at::ScalarType dtype() const;
  at::IntArrayRef shape() const;
  at::IntArrayRef strides() const;  // In elements. Empty for a sparse tensor.
  int64_t storage_offset() const;   // In elements.
  int64_t numel() const;
  int64_t nbytes() const;  // The size of the elements, as if the tensor were dense.
  at::Layout layout() const;
  bool is_quantized() const;
  bool requires_grad() const;
  bool is_parameter() const;
  bool is_numpy() const;  // Whether the file holds a NumPy array here.
  bool has_data() const;  // False for a meta tensor.
  // The device that the tensor was on when it was saved, such as "cpu" or "cuda:1".
  std::string_view saved_device() const;

  // The tensor that this one was made from, or null if its data is in a file.
  const at::Tensor* in_memory() const;

  // Identifies the tensor's storage. Tensors that view one storage have the same id, which is
  // unique while any of them lives. Null unless the tensor is a plain view of a storage, and so
  // null for sparse, quantized, meta, DCP and lazily conjugated or negated tensors.
  const void* storage_id() const;
  // Returns the whole storage, as a one-dimensional tensor of this dtype. Throws c10::Error if
  // `storage_id` is null.
  LazyTensor Storage() const;

  // Returns a slice as Tensor::narrow does, without reading. Reading the result reads only the
  // bytes that it needs. Returns Unimplemented for a sparse or quantized tensor, InvalidArgument if
  // there is no dimension `dim`, and OutOfRange if the slice does not lie within it.
  absl::StatusOr<LazyTensor> Narrow(int64_t dim, int64_t start, int64_t length) const;

  // Reads the data into a new tensor, with the saved `requires_grad`. It has the saved strides,
  // unless they leave gaps, which are not read. To keep several tensors sharing a storage, use
  // `Materialize(Value)` in open.h.
  absl::StatusOr<at::Tensor> Materialize(const ReadOptions& options = {}) const;

  // Reads the data into `destination`, which may have any dtype, device and strides. Autograd does
  // not record the write, and little other memory is needed. Returns InvalidArgument if
  // `destination` is undefined, is a meta tensor or has another shape. After an error, the contents
  // of `destination` are unspecified.
  absl::Status ReadInto(const at::Tensor& destination) const;

  // Calls `consume` with consecutive runs of the elements in row-major order, each a contiguous
  // one-dimensional CPU tensor of at most `max_bytes` that is valid only during the call. Memory
  // stays near `max_bytes` whatever the tensor's size, and CRCs are checked before this returns. A
  // sparse tensor is made dense, and a quantized one gives its integers; either may be read whole.
  //
  // Stops at the first error of `consume`, and returns it. Returns ResourceExhausted if a sparse or
  // expanded tensor would grow by over 8 GiB when made dense.
  absl::Status ForEachBlock(absl::FunctionRef<absl::Status(const at::Tensor&)> consume,
                            int64_t max_bytes = int64_t{16} << 20) const;

  // Returns zlib's CRC-32 of the bytes that `ForEachBlock` gives, and fails as that does.
  absl::StatusOr<uint32_t> Crc32() const;

  // Describes the tensor, as in "float32[2, 3]", followed by whatever is unusual, such as
  // "parameter" or "sparse_coo".
  std::string ToString() const;

  const internal::TensorSpec& spec() const { return *spec_; }

 private:
  std::shared_ptr<const internal::TensorSpec> spec_;
};

inline std::ostream& operator<<(std::ostream& out, const LazyTensor& tensor) {
  return out << tensor.ToString();
}

// Returns PyTorch's name for `dtype`, such as "float32" or "float8_e4m3fn".
std::string_view DtypeName(at::ScalarType dtype);
// The inverse of `DtypeName`. Returns nothing for an unknown name.
std::optional<at::ScalarType> DtypeFromName(std::string_view name);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_LAZY_TENSOR_H_
