#include "baton/serialization/lazy_tensor.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <libdeflate.h>

#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/dtypes.h"
#include "baton/serialization/internal/tensor_reader.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/internal/text.h"

namespace baton::serialization {
namespace {

std::string ShapeText(at::IntArrayRef shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string_view LayoutName(at::Layout layout) {
  if (layout == at::kSparse) return "sparse_coo";
  if (layout == at::kSparseCsr) return "sparse_csr";
  if (layout == at::kSparseCsc) return "sparse_csc";
  if (layout == at::kSparseBsr) return "sparse_bsr";
  return layout == at::kSparseBsc ? "sparse_bsc" : "opaque";
}

}  // namespace

LazyTensor::LazyTensor(const at::Tensor& tensor) {
  auto spec = std::make_shared<internal::TensorSpec>();
  spec->dtype = tensor.scalar_type();
  spec->layout = tensor.layout();
  spec->requires_grad = tensor.requires_grad();
  spec->shape = at::DimVector(tensor.sizes());
  if (spec->layout == at::kStrided) {
    spec->strides = at::DimVector(tensor.strides());
    spec->offset = tensor.storage_offset();
  }
  spec->device = tensor.device().str();
  spec->data = tensor;
  spec_ = std::move(spec);
}

at::ScalarType LazyTensor::dtype() const { return spec_->dtype; }
at::IntArrayRef LazyTensor::shape() const { return spec_->shape; }
at::IntArrayRef LazyTensor::strides() const { return spec_->strides; }
int64_t LazyTensor::storage_offset() const { return spec_->offset; }
int64_t LazyTensor::numel() const { return spec_->numel(); }
int64_t LazyTensor::nbytes() const { return numel() * spec_->itemsize(); }
at::Layout LazyTensor::layout() const { return spec_->layout; }
bool LazyTensor::is_quantized() const { return c10::isQIntType(dtype()); }
bool LazyTensor::requires_grad() const { return spec_->requires_grad; }
bool LazyTensor::is_parameter() const { return spec_->is_parameter; }
bool LazyTensor::is_numpy() const { return spec_->is_numpy; }
std::string_view LazyTensor::saved_device() const { return spec_->device; }
const at::Tensor* LazyTensor::in_memory() const { return std::get_if<at::Tensor>(&spec_->data); }

bool LazyTensor::has_data() const {
  if (const at::Tensor* tensor = in_memory()) return !tensor->is_meta();
  return !std::holds_alternative<internal::NoData>(spec_->data);
}

const void* LazyTensor::storage_id() const {
  if (const auto* stored = std::get_if<internal::Stored>(&spec_->data)) {
    return stored->conjugate || stored->negative ? nullptr : stored->source.get();
  }
  const at::Tensor* tensor = in_memory();
  if (tensor == nullptr || layout() != at::kStrided || is_quantized() || tensor->is_meta() ||
      tensor->is_conj() || tensor->is_neg() || !tensor->has_storage()) {
    return nullptr;
  }
  return tensor->storage().unsafeGetStorageImpl();
}

LazyTensor LazyTensor::Storage() const {
  TORCH_CHECK(storage_id() != nullptr, "the tensor is no plain view of a storage");
  if (const at::Tensor* tensor = in_memory()) {
    const int64_t count = static_cast<int64_t>(tensor->storage().nbytes()) / spec_->itemsize();
    return LazyTensor(tensor->detach().as_strided({count}, {1}, 0));
  }
  const auto& stored = std::get<internal::Stored>(spec_->data);
  return LazyTensor(std::make_shared<internal::TensorSpec>(
      internal::TensorSpec{.dtype = dtype(),
                           .shape = {stored.source->size() / spec_->itemsize()},
                           .strides = {1},
                           .device = spec_->device,
                           .data = stored}));
}

absl::StatusOr<LazyTensor> LazyTensor::Narrow(int64_t dim, int64_t start, int64_t length) const {
  if (layout() != at::kStrided || is_quantized()) {
    return absl::UnimplementedError("a sparse or quantized tensor can only be read whole");
  }
  const int64_t rank = std::ssize(shape());
  if (dim < -rank || dim >= rank) {
    return absl::InvalidArgumentError(absl::StrCat(ToString(), " has no dimension ", dim));
  }
  if (dim < 0) dim += rank;
  const int64_t first = start < 0 ? start + shape()[dim] : start;
  if (!internal::Contains(shape()[dim], first, length)) {
    return absl::OutOfRangeError(absl::StrCat("dimension ", dim, " of ", ToString(), " has no ",
                                              length, " elements from ", start));
  }
  return LazyTensor(
      std::make_shared<internal::TensorSpec>(internal::Narrowed(*spec_, dim, first, length)));
}

absl::StatusOr<at::Tensor> LazyTensor::Materialize(const ReadOptions& options) const {
  return base::Catching([&]() -> absl::StatusOr<at::Tensor> {
    ABSL_ASSIGN_OR_RETURN(
        at::Tensor tensor,
        internal::ReadTensor(*spec_, {options.dtype.value_or(dtype()), options.device, options.mmap,
                                      at::get_num_threads()}));
    return internal::WithSavedFlags(*spec_, std::move(tensor));
  });
}

absl::Status LazyTensor::ReadInto(const at::Tensor& destination) const {
  if (!destination.defined() || destination.is_meta()) {
    return absl::InvalidArgumentError("cannot read into an undefined or meta tensor");
  }
  return base::Catching([&]() -> absl::Status {
    if (destination.sizes() != shape()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "cannot read ", ToString(), " into a tensor of shape ", ShapeText(destination.sizes())));
    }
    const c10::AutoGradMode no_grad(false);
    // Bytes read straight into the tensor are a change that saved activations must notice.
    if (!destination.is_inference()) destination.unsafeGetTensorImpl()->bump_version();
    return internal::ReadTensorInto(*spec_, destination, at::get_num_threads());
  });
}

absl::Status LazyTensor::ForEachBlock(absl::FunctionRef<absl::Status(const at::Tensor&)> consume,
                                      int64_t max_bytes) const {
  return base::Catching(
      [&] { return internal::StreamTensor(*spec_, max_bytes, at::get_num_threads(), consume); });
}

absl::StatusOr<uint32_t> LazyTensor::Crc32() const {
  uint32_t crc = 0;
  ABSL_RETURN_IF_ERROR(ForEachBlock([&](const at::Tensor& block) {
    crc = libdeflate_crc32(crc, block.const_data_ptr(), block.nbytes());
    return absl::OkStatus();
  }));
  return crc;
}

std::string LazyTensor::ToString() const {
  std::string text = absl::StrCat(DtypeName(dtype()), ShapeText(shape()));
  if (layout() != at::kStrided) absl::StrAppend(&text, " ", LayoutName(layout()));
  if (is_numpy()) text += " numpy";
  if (is_parameter()) text += " parameter";
  if (requires_grad() && !is_parameter()) text += " requires_grad";
  if (!requires_grad() && is_parameter()) text += " frozen";
  if (saved_device() != "cpu") absl::StrAppend(&text, " ", internal::Printable(saved_device()));
  return text;
}

std::string_view DtypeName(at::ScalarType dtype) {
  for (const internal::DtypeNames& row : internal::AllDtypes()) {
    if (row.dtype == dtype) return row.torch;
  }
  return c10::toString(dtype);
}

std::optional<at::ScalarType> DtypeFromName(std::string_view name) {
  return internal::FindDtype(&internal::DtypeNames::torch, name);
}

}  // namespace baton::serialization
