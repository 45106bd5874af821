#include "baton/serialization/read/rebuild.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/serialization/internal/dtypes.h"
#include "baton/serialization/internal/text.h"

namespace baton::serialization::internal {
namespace {

using pickle::Graph;
using pickle::Ref;
using pickle::Type;
using Arguments = std::span<const Ref>;

absl::Status Malformed(std::string_view what) {
  return absl::DataLossError(absl::StrCat("malformed ", what, " in the pickle"));
}

// The arguments of a call such as torch.Size((2, 3)); empty for anything else.
Arguments ArgumentsOf(const Graph& graph, Ref call) {
  return graph.items(graph.details(call).arguments);
}

// The name that `ref` is, or that it is made from, as torch.device("cpu") is.
std::string_view NameOf(const Graph& graph, Ref ref) {
  const Arguments arguments = ArgumentsOf(graph, ref);
  return graph.text(arguments.empty() ? ref : arguments.back());
}

absl::Status ReadDimensions(const Graph& graph, Ref ref, at::DimVector& out) {
  if (const Arguments size = ArgumentsOf(graph, ref); size.size() == 1) ref = size[0];
  const bool sequence = graph.type(ref) == Type::kTuple || graph.type(ref) == Type::kList;
  if (!sequence || graph.items(ref).size() > kMaxDimensions) return Malformed("shape or strides");
  out.clear();
  for (const Ref item : graph.items(ref)) {
    if (graph.type(item) != Type::kInt) return Malformed("shape or strides");
    out.push_back(graph.integer(item));
  }
  return absl::OkStatus();
}

absl::StatusOr<c10::ScalarType> ReadDtype(const Graph& graph, Ref ref) {
  if (const auto dtype = DtypeOfGlobal(graph.text(ref))) return *dtype;
  return absl::UnimplementedError(absl::StrCat("unknown dtype ", Quoted(graph.text(ref))));
}

absl::StatusOr<TensorSpec> ReadSpec(const Rebuilder& from, Ref ref) {
  ABSL_ASSIGN_OR_RETURN(const Value value, from.convert(ref));
  if (!value.is_tensor()) return Malformed("part of a tensor");
  return value.tensor().spec();
}

absl::StatusOr<SpecPtr> ReadPart(const Rebuilder& from, Ref ref) {
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec(from, ref));
  if (!std::holds_alternative<Stored>(spec.data) || c10::isQIntType(spec.dtype)) {
    return Malformed("part of a tensor");
  }
  return std::make_shared<const TensorSpec>(std::move(spec));
}

// From (storage, offset, size, stride), not yet checked.
absl::StatusOr<TensorSpec> ReadView(const Rebuilder& from, Arguments arguments) {
  const Graph& graph = from.graph;
  if (arguments.size() < 4 || graph.type(arguments[1]) != Type::kInt) return Malformed("tensor");
  absl::StatusOr<TensorSpec> spec = from.Storage(arguments[0]);
  if (!spec.ok()) return spec;
  const int64_t offset = graph.integer(arguments[1]);
  if (offset < 0 || __builtin_add_overflow(spec->offset, offset, &spec->offset)) {
    return absl::DataLossError(absl::StrCat("the offset ", offset, " lies outside its storage"));
  }
  ABSL_RETURN_IF_ERROR(ReadDimensions(graph, arguments[2], spec->shape));
  ABSL_RETURN_IF_ERROR(ReadDimensions(graph, arguments[3], spec->strides));
  return spec;
}

absl::StatusOr<TensorSpec> Dense(const Rebuilder& from, Arguments arguments, bool with_dtype) {
  const Graph& graph = from.graph;
  absl::StatusOr<TensorSpec> spec = ReadView(from, arguments);
  if (!spec.ok()) return spec;
  spec->requires_grad = arguments.size() > 4 && graph.integer(arguments[4]) != 0;
  if (with_dtype) {
    if (arguments.size() < 7) return Malformed("tensor");
    ABSL_ASSIGN_OR_RETURN(spec->dtype, ReadDtype(graph, arguments[6]));
  }
  if (c10::isQIntType(spec->dtype)) return Malformed("quantized tensor");
  if (const size_t at = with_dtype ? 7 : 6; arguments.size() > at) {
    const auto& metadata = graph.details(arguments[at]).entries;
    auto& stored = std::get<Stored>(spec->data);
    if (metadata.size() > 64) return Malformed("tensor metadata");
    for (size_t i = 0; i < metadata.size(); i += 2) {
      const bool set = graph.integer(metadata[i + 1]) != 0;
      if (graph.text(metadata[i]) == "conj") stored.conjugate = set;
      if (graph.text(metadata[i]) == "neg") stored.negative = set;
    }
  }
  ABSL_RETURN_IF_ERROR(CheckView(*spec));
  return spec;
}

// Scales or zero points: a tensor, or in old files a list.
absl::StatusOr<SpecPtr> ReadChannels(const Rebuilder& from, Ref ref) {
  if (from.graph.type(ref) != Type::kList) return ReadPart(from, ref);
  ABSL_ASSIGN_OR_RETURN(const Value list, from.convert(ref));
  const bool integers = list.size() > 0 && list.items()[0].is_int();
  auto bytes = std::make_shared<std::string>();
  for (const Value& item : list.items()) {
    if (integers ? !item.is_int() : !item.is_float()) return Malformed("quantizer");
    const int64_t bits = integers ? item.as_int() : std::bit_cast<int64_t>(item.as_float());
    bytes->append(reinterpret_cast<const char*>(&bits), sizeof(bits));
  }
  return std::make_shared<const TensorSpec>(
      TensorSpec{.dtype = integers ? at::kLong : at::kDouble,
                 .shape = {std::ssize(list.items())},
                 .strides = {1},
                 .data = Stored{MemorySource(std::string(from.file), *bytes, bytes)}});
}

absl::StatusOr<TensorSpec> QuantizedTensor(const Rebuilder& from, Arguments arguments) {
  const Graph& graph = from.graph;
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, ReadView(from, arguments));
  if (arguments.size() < 5 || !c10::isQIntType(spec.dtype)) return Malformed("quantized tensor");
  TensorSpec integers = spec;
  integers.dtype = c10::toUnderlying(spec.dtype);
  if (spec.dtype == at::kQUInt4x2 || spec.dtype == at::kQUInt2x4) {
    // Several elements share a byte, so the strides say nothing about the storage.
    TensorSpec logical = spec;
    logical.data = NoData();
    ABSL_RETURN_IF_ERROR(CheckView(logical));
    integers.shape = {std::get<Stored>(spec.data).source->size()};
    integers.strides = {1};
    const int64_t per_byte = spec.dtype == at::kQUInt4x2 ? 2 : 4;
    if (integers.numel() * per_byte < spec.numel()) return Malformed("quantized tensor");
  }
  ABSL_RETURN_IF_ERROR(CheckView(integers));
  Quantized quantized = {.integers = std::make_shared<const TensorSpec>(std::move(integers)),
                         .file = std::string(from.file)};
  const Arguments quantizer = graph.items(arguments[4]);
  if (quantizer.size() == 3 && graph.text(quantizer[0]) == "torch.per_tensor_affine") {
    quantized.scale = graph.real(quantizer[1]) + static_cast<double>(graph.integer(quantizer[1]));
    quantized.zero_point = graph.integer(quantizer[2]);
  } else if (quantizer.size() == 4 && graph.text(quantizer[0]).starts_with("torch.per_channel")) {
    ABSL_ASSIGN_OR_RETURN(quantized.scales, ReadChannels(from, quantizer[1]));
    ABSL_ASSIGN_OR_RETURN(quantized.zero_points, ReadChannels(from, quantizer[2]));
    quantized.axis = graph.integer(quantizer[3]);
    if (quantized.axis < 0 || quantized.axis >= std::ssize(spec.shape) ||
        quantized.scales->numel() != spec.shape[quantized.axis] ||
        quantized.zero_points->numel() != spec.shape[quantized.axis]) {
      return Malformed("quantizer");
    }
  } else {
    return Malformed("quantizer");
  }
  spec.data = std::move(quantized);
  return spec;
}

absl::StatusOr<TensorSpec> SparseTensor(const Rebuilder& from, Arguments arguments) {
  static constexpr std::pair<std::string_view, at::Layout> kLayouts[] = {
      {"torch.sparse_coo", at::kSparse},
      {"torch.sparse_csr", at::kSparseCsr},
      {"torch.sparse_csc", at::kSparseCsc},
      {"torch.sparse_bsr", at::kSparseBsr},
      {"torch.sparse_bsc", at::kSparseBsc}};
  const Graph& graph = from.graph;
  if (arguments.size() != 2) return Malformed("sparse tensor");
  TensorSpec spec;
  for (const auto& [name, layout] : kLayouts) {
    if (name == NameOf(graph, arguments[0])) spec.layout = layout;
  }
  const Arguments data = graph.items(arguments[1]);
  const size_t parts = spec.layout == at::kSparse ? 2 : 3;
  if (spec.layout == at::kStrided || data.size() <= parts) return Malformed("sparse tensor");
  Sparse sparse = {.file = std::string(from.file)};
  for (const Ref part : data.first(parts)) {
    ABSL_ASSIGN_OR_RETURN(sparse.parts.emplace_back(), ReadPart(from, part));
  }
  if (data.size() > parts + 1) sparse.coalesced = graph.integer(data[parts + 1]) != 0;
  ABSL_RETURN_IF_ERROR(ReadDimensions(graph, data[parts], spec.shape));
  ABSL_RETURN_IF_ERROR(CheckShape(spec.shape));
  spec.dtype = sparse.parts.back()->dtype;
  spec.device = sparse.parts.back()->device;
  spec.requires_grad = sparse.parts.back()->requires_grad;
  spec.data = std::move(sparse);
  return spec;
}

absl::StatusOr<TensorSpec> MetaTensor(const Rebuilder& from, Arguments arguments) {
  if (arguments.size() < 4) return Malformed("meta tensor");
  TensorSpec spec = {.requires_grad = from.graph.integer(arguments[3]) != 0,
                     .device = "meta",
                     .data = NoData{std::string(from.file)}};
  ABSL_ASSIGN_OR_RETURN(spec.dtype, ReadDtype(from.graph, arguments[0]));
  ABSL_RETURN_IF_ERROR(ReadDimensions(from.graph, arguments[1], spec.shape));
  ABSL_RETURN_IF_ERROR(ReadDimensions(from.graph, arguments[2], spec.strides));
  ABSL_RETURN_IF_ERROR(CheckView(spec));
  return spec;
}

// From (data, dtype, device, requires_grad). The data keeps the dtype in which it was stored.
absl::StatusOr<TensorSpec> DeviceTensor(const Rebuilder& from, Arguments arguments) {
  if (arguments.size() < 4) return Malformed("tensor");
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec(from, arguments[0]));
  spec.is_numpy = false;
  spec.device = from.graph.text(arguments[2]).substr(0, 64);
  spec.requires_grad = from.graph.integer(arguments[3]) != 0;
  return spec;
}

// The data may be a wrapper such as a DTensor, which stays an object.
absl::StatusOr<Value> Parameter(const Rebuilder& from, Arguments arguments) {
  if (arguments.size() < 2) return Malformed("parameter");
  ABSL_ASSIGN_OR_RETURN(Value data, from.convert(arguments[0]));
  if (!data.is_tensor()) return data;
  TensorSpec spec = data.tensor().spec();
  spec.is_parameter = true;
  spec.requires_grad = from.graph.integer(arguments[1]) != 0;
  return MakeLazy(std::move(spec));
}

// From (function, type, arguments, state). A subclass with data of its own is read as that data.
absl::StatusOr<Value> Subclass(const Rebuilder& from, Arguments arguments) {
  const Graph& graph = from.graph;
  if (arguments.size() != 4) return Malformed("tensor subclass");
  const std::string_view function = graph.text(arguments[0]);
  if (function.starts_with("torch._tensor.")) return Malformed("tensor subclass");
  ABSL_ASSIGN_OR_RETURN(std::optional<Value> data, from.Call(function, graph.items(arguments[2])));
  ABSL_ASSIGN_OR_RETURN(Value state, from.convert(arguments[3]));
  if (data && data->is_tensor()) {
    TensorSpec spec = data->tensor().spec();
    spec.is_parameter |= state.Find("_is_param") != nullptr;
    return MakeLazy(std::move(spec));
  }
  ABSL_ASSIGN_OR_RETURN(const Value rest, from.convert(arguments[2]));
  return Value::Object({.type = std::string(graph.text(arguments[1]).substr(0, 1024)),
                        .arguments = {rest.items().begin(), rest.items().end()},
                        .state = std::move(state)});
}

absl::StatusOr<std::optional<Value>> Found(absl::StatusOr<TensorSpec>&& spec) {
  if (!spec.ok()) return spec.status();
  return std::optional<Value>(MakeLazy(*std::move(spec)));
}

absl::StatusOr<std::optional<Value>> Found(absl::StatusOr<Value>&& value) {
  if (!value.ok()) return value.status();
  return std::optional<Value>(*std::move(value));
}

}  // namespace

std::optional<c10::ScalarType> DtypeOfGlobal(std::string_view global) {
  if (!absl::ConsumePrefix(&global, "torch.")) return std::nullopt;
  return FindDtype(&DtypeNames::torch, global);
}

absl::StatusOr<std::optional<StorageId>> ParseStorageId(const Graph& graph, Ref persistent) {
  if (graph.type(persistent) != Type::kPersistent) return std::nullopt;
  const Arguments fields = graph.items(graph.items(persistent)[0]);
  if (fields.size() < 5 || graph.text(fields[0]) != "storage") return std::nullopt;
  const std::string_view type = graph.text(fields[1]).substr(0, 256);
  const std::string_view name = type.substr(type.rfind('.') + 1);
  const auto dtype =
      name.ends_with("UntypedStorage") ? at::kByte : FindDtype(&DtypeNames::storage, name);
  if (!dtype) return absl::UnimplementedError(absl::StrCat("unknown storage type ", Quoted(type)));
  const int64_t count = graph.integer(fields[4]);
  StorageId id = {.dtype = *dtype,
                  .key = graph.text(fields[2]),
                  .device = graph.text(fields[3]).substr(0, 64),
                  .view_size = count};
  if (count < 0 || id.key.size() > 1024 ||
      __builtin_mul_overflow(count, c10::elementSize(*dtype), &id.bytes)) {
    return Malformed("storage");
  }
  if (fields.size() > 5 && graph.items(fields[5]).size() == 3) {
    id.view_offset = graph.integer(graph.items(fields[5])[1]);
    id.view_size = graph.integer(graph.items(fields[5])[2]);
    if (!Contains(count, id.view_offset, id.view_size)) {
      return absl::DataLossError("a storage view lies outside its storage");
    }
  }
  return id;
}

absl::StatusOr<TensorSpec> Rebuilder::Storage(Ref persistent) const {
  ABSL_ASSIGN_OR_RETURN(const std::optional<StorageId> id, ParseStorageId(graph, persistent));
  if (!id) return Malformed("storage");
  ABSL_ASSIGN_OR_RETURN(Stored stored, load(*id));
  return TensorSpec{.dtype = id->dtype,
                    .shape = {id->view_size},
                    .strides = {1},
                    .offset = id->view_offset,
                    .device = std::string(id->device),
                    .data = std::move(stored)};
}

absl::StatusOr<std::optional<Value>> Rebuilder::Call(std::string_view function,
                                                     Arguments arguments) const {
  if (absl::ConsumePrefix(&function, "torch._utils._rebuild_")) {
    if (function == "tensor_v2" || function == "tensor")
      return Found(Dense(*this, arguments, false));
    if (function == "tensor_v3") return Found(Dense(*this, arguments, true));
    if (function.starts_with("parameter")) return Found(Parameter(*this, arguments));
    if (function == "qtensor") return Found(QuantizedTensor(*this, arguments));
    if (function == "sparse_tensor" || function == "sparse_csr_tensor") {
      return Found(SparseTensor(*this, arguments));
    }
    if (function == "meta_tensor_no_storage") return Found(MetaTensor(*this, arguments));
    if (function.starts_with("device_tensor_from_") || function == "xla_tensor") {
      return Found(DeviceTensor(*this, arguments));
    }
  } else if (function.starts_with("torch._tensor._rebuild_from_type")) {
    return Found(Subclass(*this, arguments));
  } else if (function == "torch.nn.parameter.Parameter" && arguments.size() == 2) {
    return Found(Parameter(*this, arguments));
  }
  return std::nullopt;
}

}  // namespace baton::serialization::internal
