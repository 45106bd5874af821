#include "baton/serialization/internal/tensor_reader.h"

#include <ATen/ops/_empty_affine_quantized.h>
#include <ATen/ops/_empty_per_channel_affine_quantized.h>
#include <ATen/ops/_sparse_compressed_tensor_unsafe.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_validate_sparse_compressed_tensor_args.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/gather.h"

namespace baton::serialization::internal {
namespace {

// The buffer through which data passes that must be converted or rearranged.
constexpr int64_t kStagingBytes = int64_t{4} << 20;
// A few bytes can describe an expanded or sparse tensor that would take years to stream.
constexpr int64_t kMaxExpandedBytes = int64_t{8} << 30;

// Calls `visit` with the boxes of at most `limit` elements that tile `shape` in row-major order.
absl::Status ForEachBox(at::IntArrayRef shape, int64_t limit,
                        absl::FunctionRef<absl::Status(at::IntArrayRef, at::IntArrayRef)> visit) {
  at::DimVector start(shape.size(), 0);
  at::DimVector sizes(shape.begin(), shape.end());
  int64_t cut = std::ssize(shape) - 1;
  int64_t inner = 1;
  while (cut >= 0 && inner * shape[cut] <= limit) inner *= shape[cut--];
  if (cut < 0) return visit(start, sizes);
  std::fill_n(sizes.begin(), cut, 1);
  while (start[0] < shape[0]) {
    sizes[cut] = std::min(limit / inner, shape[cut] - start[cut]);
    ABSL_RETURN_IF_ERROR(visit(start, sizes));
    start[cut] += sizes[cut];
    for (int64_t i = cut; i > 0 && start[i] == shape[i]; --i) {
      start[i] = 0;
      ++start[i - 1];
    }
  }
  return absl::OkStatus();
}

at::Tensor BoxOf(at::Tensor tensor, at::IntArrayRef start, at::IntArrayRef sizes) {
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] != tensor.size(i)) tensor = tensor.narrow(i, start[i], sizes[i]);
  }
  return tensor;
}

TensorSpec BoxOf(TensorSpec spec, at::IntArrayRef start, at::IntArrayRef sizes) {
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] != spec.shape[i]) spec = Narrowed(std::move(spec), i, start[i], sizes[i]);
  }
  return spec;
}

bool IsPlainMemory(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.is_cpu() && tensor.scalar_type() == dtype && tensor.is_contiguous() &&
         !tensor.is_conj() && !tensor.is_neg();
}

void CopyElements(const at::Tensor& to, const at::Tensor& from, const Cast* cast) {
  const at::ScalarType dtype = from.scalar_type();
  if (dtype == to.scalar_type() && from.element_size() <= 2 && !from.is_neg() && !to.is_neg()) {
    // Dtypes such as uint4 and bits8 have no copy kernel, but their bytes can be copied.
    const at::ScalarType bits = from.element_size() == 1 ? at::kByte : at::kShort;
    to.view(bits).copy_(from.view(bits));
  } else if (cast != nullptr && dtype != to.scalar_type() && from.is_floating_point() &&
             to.element_size() <= from.element_size()) {
    const at::Tensor result = (*cast)(from.cpu().resolve_neg(), to.scalar_type());
    TORCH_CHECK(result.defined() && result.sizes() == from.sizes(), "a cast changed the shape");
    to.copy_(result);
  } else {
    to.copy_(from);
  }
}

absl::Status GatherElements(const TensorSpec& spec, int64_t offset, at::IntArrayRef sizes,
                            at::IntArrayRef strides, const at::Tensor& packed, int threads) {
  const auto& stored = std::get<Stored>(spec.data);
  const int64_t itemsize = spec.itemsize();
  c10::SmallVector<Axis, 6> axes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 1) axes.push_back({sizes[i], strides[i] * itemsize});
  }
  char* const out = static_cast<char*>(packed.data_ptr());
  ABSL_RETURN_IF_ERROR(Gather(*stored.source, offset * itemsize, {axes.data(), axes.size()},
                              itemsize, out, threads));
  if (stored.big_endian && itemsize > 1) {
    const int64_t word = c10::isComplexType(spec.dtype) ? itemsize / 2 : itemsize;
    char* const end = out + packed.nbytes();
    for (char* at = out; at < end; at += word) std::reverse(at, at + word);
  }
  return absl::OkStatus();
}

absl::Status CopyStored(const TensorSpec& spec, const at::Tensor& destination, int threads) {
  const auto& stored = std::get<Stored>(spec.data);
  // Walk in the file's order, so that a transposed tensor is still read front to back.
  at::DimVector order(spec.shape.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) order[i] = i;
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return spec.strides[i]; });
  at::DimVector shape;
  at::DimVector strides;
  for (const int64_t i : order) {
    shape.push_back(spec.shape[i]);
    strides.push_back(spec.strides[i]);
  }
  const at::Tensor target =
      std::ranges::is_sorted(order) ? destination : destination.permute(order);
  if (IsPlainMemory(target, spec.dtype) && !stored.conjugate && !stored.negative) {
    return GatherElements(spec, spec.offset, shape, strides, target, threads);
  }
  const int64_t limit = std::min(kStagingBytes / spec.itemsize(), spec.numel());
  const at::Tensor staging = at::empty({limit}, spec.dtype);
  return ForEachBox(
      shape, limit, [&](at::IntArrayRef start, at::IntArrayRef sizes) -> absl::Status {
        int64_t offset = spec.offset;
        for (size_t i = 0; i < start.size(); ++i) offset += start[i] * strides[i];
        at::Tensor packed = staging.as_strided(sizes, RowMajorStrides(sizes));
        ABSL_RETURN_IF_ERROR(GatherElements(spec, offset, sizes, strides, packed, threads));
        if (stored.conjugate) packed = packed.conj();
        if (stored.negative) packed = packed.neg();
        CopyElements(BoxOf(target, start, sizes), packed, spec.cast);
        return absl::OkStatus();
      });
}

// Calls `visit` with the part of each chunk that lies in `spec`, and where in `spec` it starts.
absl::Status ForEachPart(
    const TensorSpec& spec,
    absl::FunctionRef<absl::Status(const TensorSpec&, at::IntArrayRef)> visit) {
  const auto& [chunks, origin] = std::get<Chunked>(spec.data);
  const size_t rank = spec.shape.size();
  at::DimVector in_chunk(rank);
  at::DimVector in_spec(rank);
  at::DimVector sizes(rank);
  for (const auto& chunk : *chunks) {
    for (size_t i = 0; i < rank; ++i) {
      const int64_t first = std::max(origin[i], chunk->offsets[i]);
      sizes[i] = std::min(origin[i] + spec.shape[i], chunk->offsets[i] + chunk->sizes[i]) - first;
      in_chunk[i] = first - chunk->offsets[i];
      in_spec[i] = first - origin[i];
    }
    if (std::ranges::any_of(sizes, [](int64_t size) { return size <= 0; })) continue;
    ABSL_ASSIGN_OR_RETURN(const SpecPtr opened, chunk->Get());
    ABSL_RETURN_IF_ERROR(visit(BoxOf(*opened, in_chunk, sizes), in_spec));
  }
  return absl::OkStatus();
}

// Completes the CRC of each record that `spec` covers, in case it was read out of order.
absl::Status FinishChecks(const TensorSpec& spec) {
  if (std::holds_alternative<Chunked>(spec.data)) {
    return ForEachPart(spec, [](const TensorSpec& part, auto) { return FinishChecks(part); });
  }
  const auto* stored = std::get_if<Stored>(&spec.data);
  if (stored && std::min(spec.numel(), spec.span()) * spec.itemsize() == stored->source->size()) {
    return stored->source->FinishCheck();
  }
  return absl::OkStatus();
}

absl::Status CheckHasData(const TensorSpec& spec) {
  const auto* tensor = std::get_if<at::Tensor>(&spec.data);
  if (std::holds_alternative<NoData>(spec.data) || (tensor && tensor->is_meta())) {
    return absl::FailedPreconditionError(
        absl::StrCat(spec.file(), ": the tensor is on the meta device, so it has no data"));
  }
  return absl::OkStatus();
}

bool IsStreamable(const TensorSpec& spec) {
  return spec.layout == at::kStrided && !c10::isQIntType(spec.dtype);
}

absl::Status CopyStreamable(const TensorSpec& spec, const at::Tensor& destination, int threads) {
  if (spec.numel() == 0) return absl::OkStatus();
  if (const auto* tensor = std::get_if<at::Tensor>(&spec.data)) {
    CopyElements(destination, tensor->detach(), spec.cast);
    return absl::OkStatus();
  }
  if (std::holds_alternative<Stored>(spec.data)) return CopyStored(spec, destination, threads);
  return ForEachPart(spec, [&](TensorSpec part, at::IntArrayRef start) {
    part.cast = spec.cast;
    return CopyStored(part, BoxOf(destination, start, part.shape), threads);
  });
}

absl::StatusOr<at::Tensor> ReadDense(const TensorSpec& spec, int threads) {
  ABSL_ASSIGN_OR_RETURN(const auto tensor,
                        ReadTensor(spec, {.dtype = spec.dtype, .threads = threads}));
  return tensor.contiguous();
}

// Kernels trust the indices of a sparse tensor, so they are checked here.
at::Tensor CheckedSparse(const TensorSpec& spec, const std::vector<at::Tensor>& parts) {
  const auto options = parts.back().options().layout(spec.layout);
  if (spec.layout != at::kSparse) {
    at::_validate_sparse_compressed_tensor_args(parts[0], parts[1], parts[2], spec.shape,
                                                spec.layout);
    return at::_sparse_compressed_tensor_unsafe(parts[0], parts[1], parts[2], spec.shape, options);
  }
  const at::Tensor tensor = at::_sparse_coo_tensor_unsafe(parts[0], parts[1], spec.shape, options);
  const int64_t* indices = parts[0].const_data_ptr<int64_t>();
  const int64_t count = parts[0].size(1);
  bool ascending = true;
  int64_t previous = -1;
  for (int64_t i = 0; i < count && tensor.sparse_dim() > 0; ++i) {
    int64_t position = 0;
    for (int64_t dim = 0; dim < parts[0].size(0); ++dim) {
      const int64_t index = indices[dim * count + i];
      TORCH_CHECK(index >= 0 && index < spec.shape[dim], "index ", index, " is out of range");
      position = position * spec.shape[dim] + index;
    }
    ascending &= position > std::exchange(previous, position);
  }
  return tensor._coalesced_(ascending && std::get<SparsePtr>(spec.data)->coalesced.value_or(false));
}

absl::StatusOr<at::Tensor> ReadSparse(const TensorSpec& spec, const Sparse& sparse, int threads) {
  std::vector<at::Tensor> parts;
  for (const SpecPtr& part : sparse.parts) {
    ABSL_ASSIGN_OR_RETURN(parts.emplace_back(), ReadDense(*part, threads));
  }
  auto tensor =
      base::Catching([&]() -> absl::StatusOr<at::Tensor> { return CheckedSparse(spec, parts); });
  if (tensor.ok()) return tensor;
  return absl::DataLossError(
      absl::StrCat(sparse.file, ": an inconsistent sparse tensor: ", tensor.status().message()));
}

absl::StatusOr<at::Tensor> ReadQuantized(const TensorSpec& spec, const Quantized& quantized,
                                         int threads) {
  ABSL_ASSIGN_OR_RETURN(const at::Tensor integers, ReadDense(*quantized.integers, threads));
  at::Tensor tensor;
  if (quantized.scales) {
    ABSL_ASSIGN_OR_RETURN(const at::Tensor scales, ReadDense(*quantized.scales, threads));
    ABSL_ASSIGN_OR_RETURN(const at::Tensor zeros, ReadDense(*quantized.zero_points, threads));
    tensor = at::_empty_per_channel_affine_quantized(spec.shape, scales, zeros, quantized.axis,
                                                     spec.dtype);
  } else {
    tensor =
        at::_empty_affine_quantized(spec.shape, spec.dtype, quantized.scale, quantized.zero_point);
  }
  // Packed rows may be padded, so the sizes can differ.
  const size_t room = tensor.storage().nbytes();
  if (room > 0) std::memset(tensor.data_ptr(), 0, room);
  const size_t bytes = std::min(room, integers.nbytes());
  if (bytes > 0) std::memcpy(tensor.data_ptr(), integers.const_data_ptr(), bytes);
  return tensor;
}

at::Tensor CloneSpecial(const at::Tensor& tensor) {
  if (!tensor.is_quantized() || tensor.qscheme() != at::kPerChannelAffineFloatQParams) {
    return tensor.detach().clone();
  }
  // LibTorch's `clone` does not know this scheme.
  const at::Tensor bytes = at::empty({0}, at::device(tensor.device()).dtype(at::kByte));
  at::Tensor copy = at::_empty_per_channel_affine_quantized(
      tensor.sizes(), tensor.q_per_channel_scales().clone(),
      tensor.q_per_channel_zero_points().clone(), tensor.q_per_channel_axis(), tensor.options());
  return copy.set_(bytes.set_(tensor.storage()).clone().storage(), tensor.storage_offset(),
                   tensor.sizes(), tensor.strides());
}

absl::StatusOr<at::Tensor> ReadSpecial(const TensorSpec& spec, int threads) {
  if (const auto* sparse = std::get_if<SparsePtr>(&spec.data))
    return ReadSparse(spec, **sparse, threads);
  if (const auto* tensor = std::get_if<at::Tensor>(&spec.data)) return CloneSpecial(*tensor);
  return ReadQuantized(spec, *std::get<QuantizedPtr>(spec.data), threads);
}

// Describes the span of a `Stored` tensor, gaps included, as a tensor of one dimension.
TensorSpec SpanOf(TensorSpec spec) {
  spec.shape = {spec.span()};
  spec.strides = {1};
  return spec;
}

// Maps the tensor from its file. Returns an undefined tensor if the data cannot be used in place.
at::Tensor Mapped(const TensorSpec& spec, const Stored& stored) {
  if (stored.big_endian || stored.conjugate || stored.negative || spec.numel() == 0) return {};
  const std::shared_ptr<char> mapping =
      stored.source->Map(spec.offset * spec.itemsize(), spec.span() * spec.itemsize());
  if (!mapping || reinterpret_cast<uintptr_t>(mapping.get()) % spec.itemsize() != 0) return {};
  return at::from_blob(mapping.get(), spec.shape, spec.strides, [mapping](void*) {}, spec.dtype);
}

}  // namespace

absl::StatusOr<at::Tensor> ReadTensor(const TensorSpec& spec, const Request& request) {
  ABSL_RETURN_IF_ERROR(CheckHasData(spec));
  if (!IsStreamable(spec)) {
    ABSL_ASSIGN_OR_RETURN(at::Tensor tensor, ReadSpecial(spec, request.threads));
    if (tensor.is_quantized() && request.dtype != spec.dtype) tensor = tensor.dequantize();
    return tensor.to(request.device, request.dtype);
  }
  const auto options = at::TensorOptions(request.dtype).device(request.device);
  const auto* stored = std::get_if<Stored>(&spec.data);
  if (stored && request.mmap && request.dtype == spec.dtype && request.device.is_cpu()) {
    if (at::Tensor mapped = Mapped(spec, *stored); mapped.defined()) return mapped;
  }
  if (stored && spec.span() <= spec.numel()) {
    const at::Tensor flat = at::empty({spec.span()}, options);
    ABSL_RETURN_IF_ERROR(ReadTensorInto(SpanOf(spec), flat, request.threads));
    return flat.as_strided(spec.shape, spec.strides).detach();
  }
  const auto* memory = std::get_if<at::Tensor>(&spec.data);
  at::Tensor tensor = memory && memory->is_non_overlapping_and_dense()
                          ? at::empty_strided(spec.shape, spec.strides, options)
                          : at::empty(spec.shape, options);
  ABSL_RETURN_IF_ERROR(ReadTensorInto(spec, tensor, request.threads));
  return tensor;
}

absl::Status ReadTensorInto(const TensorSpec& spec, const at::Tensor& destination, int threads) {
  ABSL_RETURN_IF_ERROR(CheckHasData(spec));
  if (IsStreamable(spec) && destination.layout() == at::kStrided && !destination.is_quantized()) {
    ABSL_RETURN_IF_ERROR(CopyStreamable(spec, destination.detach(), threads));
    return FinishChecks(spec);
  }
  ABSL_ASSIGN_OR_RETURN(at::Tensor tensor,
                        ReadTensor(spec, {.dtype = spec.dtype, .threads = threads}));
  if (tensor.is_quantized() && !destination.is_quantized()) tensor = tensor.dequantize();
  if (tensor.layout() != destination.layout()) {
    tensor = destination.layout() == at::kStrided ? tensor.to_dense()
                                                  : tensor.to_sparse(destination.layout());
  }
  destination.copy_(tensor);
  return absl::OkStatus();
}

absl::Status StreamTensor(const TensorSpec& spec, int64_t max_bytes, int threads,
                          absl::FunctionRef<absl::Status(const at::Tensor&)> consume) {
  ABSL_RETURN_IF_ERROR(CheckHasData(spec));
  if (spec.numel() == 0) return absl::OkStatus();
  if (const auto* quantized = std::get_if<QuantizedPtr>(&spec.data)) {
    return StreamTensor(*(*quantized)->integers, max_bytes, threads, consume);
  }
  if ((spec.numel() - spec.span()) * spec.itemsize() > kMaxExpandedBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        spec.file(), ": a sparse or expanded tensor would grow by over 8 GiB if made dense"));
  }
  if (!IsStreamable(spec)) {
    ABSL_ASSIGN_OR_RETURN(const at::Tensor special, ReadSpecial(spec, threads));
    const at::Tensor dense = special.is_quantized() ? special.int_repr() : special.to_dense();
    return StreamTensor({.dtype = dense.scalar_type(),
                         .shape = at::DimVector(dense.sizes()),
                         .strides = at::DimVector(dense.strides()),
                         .data = dense},
                        max_bytes, threads, consume);
  }
  const int64_t limit = std::clamp<int64_t>(max_bytes / spec.itemsize(), 1, spec.numel());
  const at::Tensor buffer = at::empty({limit}, spec.dtype);
  ABSL_RETURN_IF_ERROR(ForEachBox(
      spec.shape, limit, [&](at::IntArrayRef start, at::IntArrayRef sizes) -> absl::Status {
        const TensorSpec box = BoxOf(spec, start, sizes);
        const at::Tensor block = buffer.narrow(0, 0, box.numel());
        ABSL_RETURN_IF_ERROR(CopyStreamable(box, block.view(sizes), threads));
        return consume(block);
      }));
  return FinishChecks(spec);
}

at::Tensor WithSavedFlags(const TensorSpec& spec, at::Tensor tensor) {
  if (spec.requires_grad && (tensor.is_floating_point() || tensor.is_complex())) {
    tensor.set_requires_grad(true);
  }
  return tensor;
}

}  // namespace baton::serialization::internal
