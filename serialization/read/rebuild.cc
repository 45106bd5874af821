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

constexpr std::string_view kParameter = "torch.nn.parameter.Parameter";

[[gnu::cold]] absl::Status Malformed(std::string_view what) {
  return absl::DataLossError(absl::StrCat("malformed ", what, " in the pickle"));
}

// The arguments of a call such as torch.Size((2, 3)); empty for anything else.
Arguments ArgumentsOf(const Graph& graph, Ref call) { return graph.items(graph.arguments(call)); }

// The name that `ref` is, or that it is made from, as torch.device("cpu") is.
std::string_view NameOf(const Graph& graph, Ref ref) {
  const Arguments arguments = ArgumentsOf(graph, ref);
  return graph.text(arguments.empty() ? ref : arguments.back());
}

// Appends the integers of a shape or of strides to `out`.
absl::Status ReadDimensions(const Graph& graph, Ref ref, at::DimVector& out) {
  if (const Arguments size = ArgumentsOf(graph, ref); size.size() == 1) ref = size[0];
  const bool sequence = graph.type(ref) == Type::kTuple || graph.type(ref) == Type::kList;
  const Arguments items = graph.items(ref);
  if (!sequence || items.size() > kMaxDimensions) return Malformed("shape or strides");
  for (const Ref item : items) {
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

// The dtype of a class such as "torch.FloatStorage" or "torch.cuda.HalfStorage".
std::optional<c10::ScalarType> DtypeOfStorage(std::string_view name) {
  absl::ConsumePrefix(&name, "torch.");
  if (const auto dtype = FindDtype(&DtypeNames::storage, name)) return dtype;
  name.remove_prefix(name.rfind('.') + 1);
  if (name.ends_with("UntypedStorage")) return at::kByte;
  // LibTorch's pickler makes up such a name for every dtype, as in "UInt16Storage".
  if (!absl::ConsumeSuffix(&name, "Storage")) return std::nullopt;
  for (const DtypeNames& row : AllDtypes()) {
    if (name == c10::toString(row.dtype)) return row.dtype;
  }
  return std::nullopt;
}

// Fills in all of `spec` but its shape and strides, and gives the storage's number of elements.
absl::StatusOr<int64_t> ReadStorage(const Rebuilder& from, Ref persistent, TensorSpec& spec) {
  const auto parsed = ParseStorageId(from.graph, persistent);
  if (!parsed.ok()) return parsed.status();
  if (!parsed->has_value()) return Malformed("storage");
  const StorageId& id = **parsed;
  absl::StatusOr<Stored> stored = from.load(id);
  if (!stored.ok()) return stored.status();
  spec.dtype = id.dtype;
  spec.offset = id.view_offset;
  if (id.device != "cpu") spec.device = id.device;
  spec.data.emplace<Stored>(*std::move(stored));
  return id.view_size;
}

// Reads the arguments (storage, offset, size, stride) into a new `spec`, which is not yet checked.
absl::Status ReadView(const Rebuilder& from, Arguments arguments, TensorSpec& spec) {
  const Graph& graph = from.graph;
  if (arguments.size() < 4 || graph.type(arguments[1]) != Type::kInt) return Malformed("tensor");
  if (const auto size = ReadStorage(from, arguments[0], spec); !size.ok()) return size.status();
  const int64_t offset = graph.integer(arguments[1]);
  if (offset < 0 || __builtin_add_overflow(spec.offset, offset, &spec.offset)) {
    return absl::DataLossError(absl::StrCat("the offset ", offset, " lies outside its storage"));
  }
  ABSL_RETURN_IF_ERROR(ReadDimensions(graph, arguments[2], spec.shape));
  return ReadDimensions(graph, arguments[3], spec.strides);
}

// Most of a checkpoint's tensors take this path, so the spec is built in place and never copied.
absl::StatusOr<Value> Dense(const Rebuilder& from, const Call& call) {
  const Graph& graph = from.graph;
  const Arguments arguments = call.arguments;
  const bool with_dtype = call.function.ends_with("_v3");
  auto spec = std::make_shared<TensorSpec>();
  ABSL_RETURN_IF_ERROR(ReadView(from, arguments, *spec));
  spec->requires_grad = arguments.size() > 4 && graph.integer(arguments[4]) != 0;
  if (with_dtype) {
    if (arguments.size() < 7) return Malformed("tensor");
    ABSL_ASSIGN_OR_RETURN(spec->dtype, ReadDtype(graph, arguments[6]));
  }
  if (c10::isQIntType(spec->dtype)) return Malformed("quantized tensor");
  if (const size_t at = with_dtype ? 7 : 6; arguments.size() > at) {
    const Arguments metadata = graph.entries(arguments[at]);
    auto& stored = std::get<Stored>(spec->data);
    if (metadata.size() > 64) return Malformed("tensor metadata");
    for (size_t i = 0; i < metadata.size(); i += 2) {
      const bool set = graph.integer(metadata[i + 1]) != 0;
      if (graph.text(metadata[i]) == "conj") stored.conjugate = set;
      if (graph.text(metadata[i]) == "neg") stored.negative = set;
    }
  }
  ABSL_RETURN_IF_ERROR(CheckView(*spec));
  return LazyTensor(std::move(spec));
}

// Reads scales or zero points, which are a tensor, or in old files a list.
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

absl::StatusOr<Value> QuantizedTensor(const Rebuilder& from, const Call& call) {
  const Graph& graph = from.graph;
  const Arguments arguments = call.arguments;
  TensorSpec spec;
  ABSL_RETURN_IF_ERROR(ReadView(from, arguments, spec));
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
  spec.data = std::make_shared<const Quantized>(std::move(quantized));
  return MakeLazy(std::move(spec));
}

// A sparse tensor's parts are one or two tensors of indices, and the values.
size_t CountParts(at::Layout layout) { return layout == at::kSparse ? 2 : 3; }

absl::StatusOr<TensorSpec> ReadSparse(const Rebuilder& from, at::Layout layout, Arguments parts,
                                      Ref shape, std::optional<bool> coalesced) {
  Sparse sparse = {.coalesced = coalesced, .file = std::string(from.file)};
  for (const Ref part : parts) {
    ABSL_ASSIGN_OR_RETURN(sparse.parts.emplace_back(), ReadPart(from, part));
  }
  const TensorSpec& values = *sparse.parts.back();
  TensorSpec spec = {.dtype = values.dtype,
                     .layout = layout,
                     .requires_grad = values.requires_grad,
                     .device = values.device};
  ABSL_RETURN_IF_ERROR(ReadDimensions(from.graph, shape, spec.shape));
  ABSL_RETURN_IF_ERROR(CheckShape(spec.shape));
  spec.data = std::make_shared<const Sparse>(std::move(sparse));
  return spec;
}

// The arguments are (layout as a number, size, requires_grad, *parts, hooks), as LibTorch's pickler
// writes them.
absl::StatusOr<Value> FlatSparseTensor(const Rebuilder& from, const Call& call) {
  const int64_t number = from.graph.integer(call.arguments[0]);
  const at::Layout layout = number == static_cast<int>(at::kSparse) ? at::kSparse : at::kSparseCsr;
  if (number != static_cast<int>(layout) || call.arguments.size() < 3 + CountParts(layout)) {
    return Malformed("sparse tensor");
  }
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec,
                        ReadSparse(from, layout, call.arguments.subspan(3, CountParts(layout)),
                                   call.arguments[1], std::nullopt));
  spec.requires_grad = from.graph.integer(call.arguments[2]) != 0;
  return MakeLazy(std::move(spec));
}

// The arguments are (layout, (*parts, size[, coalesced])).
absl::StatusOr<Value> SparseTensor(const Rebuilder& from, const Call& call) {
  static constexpr std::pair<std::string_view, at::Layout> kLayouts[] = {
      {"torch.sparse_coo", at::kSparse},
      {"torch.sparse_csr", at::kSparseCsr},
      {"torch.sparse_csc", at::kSparseCsc},
      {"torch.sparse_bsr", at::kSparseBsr},
      {"torch.sparse_bsc", at::kSparseBsc}};
  const Graph& graph = from.graph;
  if (call.arguments.size() > 2) return FlatSparseTensor(from, call);
  if (call.arguments.size() != 2) return Malformed("sparse tensor");
  at::Layout layout = at::kStrided;
  for (const auto& [name, named] : kLayouts) {
    if (name == NameOf(graph, call.arguments[0])) layout = named;
  }
  const Arguments data = graph.items(call.arguments[1]);
  const size_t parts = CountParts(layout);
  if (layout == at::kStrided || data.size() <= parts) return Malformed("sparse tensor");
  std::optional<bool> coalesced;
  if (data.size() > parts + 1) coalesced = graph.integer(data[parts + 1]) != 0;
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec,
                        ReadSparse(from, layout, data.first(parts), data[parts], coalesced));
  return MakeLazy(std::move(spec));
}

absl::StatusOr<Value> MetaTensor(const Rebuilder& from, const Call& call) {
  const Arguments arguments = call.arguments;
  if (arguments.size() < 4) return Malformed("meta tensor");
  TensorSpec spec = {.requires_grad = from.graph.integer(arguments[3]) != 0,
                     .device = "meta",
                     .data = NoData{std::string(from.file)}};
  ABSL_ASSIGN_OR_RETURN(spec.dtype, ReadDtype(from.graph, arguments[0]));
  ABSL_RETURN_IF_ERROR(ReadDimensions(from.graph, arguments[1], spec.shape));
  ABSL_RETURN_IF_ERROR(ReadDimensions(from.graph, arguments[2], spec.strides));
  ABSL_RETURN_IF_ERROR(CheckView(spec));
  return MakeLazy(std::move(spec));
}

// The arguments are (data, dtype, device, requires_grad). The data keeps the dtype in which it was
// stored.
absl::StatusOr<Value> DeviceTensor(const Rebuilder& from, const Call& call) {
  const Arguments arguments = call.arguments;
  if (arguments.size() < 4) return Malformed("tensor");
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec(from, arguments[0]));
  spec.is_numpy = false;
  spec.device = from.graph.text(arguments[2]).substr(0, 64);
  spec.requires_grad = from.graph.integer(arguments[3]) != 0;
  return MakeLazy(std::move(spec));
}

void SetInstance(TensorSpec& spec, std::string_view type, Value state) {
  spec.instance = std::make_shared<const Value>(
      Value::Object({.type = std::string(type), .state = std::move(state)}));
}

// The arguments are (data, requires_grad[, hooks, state]). The data may be a wrapper such as a
// DTensor, which stays an object.
absl::StatusOr<Value> Parameter(const Rebuilder& from, const Call& call) {
  if (call.arguments.size() < 2) return Malformed("parameter");
  ABSL_ASSIGN_OR_RETURN(Value data, from.convert(call.arguments[0]));
  if (!data.is_tensor()) return data;
  TensorSpec spec = data.tensor().spec();
  spec.is_parameter = true;
  spec.requires_grad = from.graph.integer(call.arguments[1]) != 0;
  if (call.arguments.size() > 3) {
    ABSL_ASSIGN_OR_RETURN(Value state, from.convert(call.arguments[3]));
    SetInstance(spec, kParameter, std::move(state));
  }
  return MakeLazy(std::move(spec));
}

// The state is (data, grad, hooks, requires_grad, volatile), as before PyTorch 0.4.
absl::StatusOr<Value> OldVariable(const Rebuilder& from, const Call& call) {
  const Arguments state = from.graph.items(call.state);
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec(from, state[0]));
  spec.is_parameter = call.function == kParameter;
  spec.requires_grad = from.graph.integer(state[3]) != 0;
  return MakeLazy(std::move(spec));
}

// The arguments are (function, type, arguments, state). A subclass with data of its own is read as
// that data.
absl::StatusOr<Value> Subclass(const Rebuilder& from, const Call& call) {
  const Graph& graph = from.graph;
  const Arguments arguments = call.arguments;
  if (arguments.size() != 4) return Malformed("tensor subclass");
  const Call inner = {graph.text(arguments[0]), graph.items(arguments[2])};
  if (inner.function.starts_with("torch._tensor.")) return Malformed("tensor subclass");
  Value data;
  if (const TensorMaker make = FindTensorMaker(graph, inner)) {
    ABSL_ASSIGN_OR_RETURN(data, make(from, inner));
  }
  const std::string_view type = graph.text(arguments[1]).substr(0, 1024);
  ABSL_ASSIGN_OR_RETURN(Value state, from.convert(arguments[3]));
  if (data.is_tensor()) {
    TensorSpec spec = data.tensor().spec();
    spec.is_parameter |= state.Find("_is_param") != nullptr;
    SetInstance(spec, type, std::move(state));
    return MakeLazy(std::move(spec));
  }
  ABSL_ASSIGN_OR_RETURN(const Value rest, from.convert(arguments[2]));
  return Value::Object({.type = std::string(type),
                        .arguments = {rest.items().begin(), rest.items().end()},
                        .state = std::move(state)});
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
  const auto dtype = DtypeOfStorage(type);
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

absl::StatusOr<Value> Rebuilder::Storage(Ref persistent) const {
  TensorSpec spec = {.strides = {1}};
  ABSL_ASSIGN_OR_RETURN(const int64_t size, ReadStorage(*this, persistent, spec));
  spec.shape = {size};
  if (c10::isQIntType(spec.dtype)) spec.dtype = c10::toUnderlying(spec.dtype);
  return MakeLazy(std::move(spec));
}

TensorMaker FindTensorMaker(const Graph& graph, const Call& call) {
  std::string_view name = call.function;
  if (absl::ConsumePrefix(&name, "torch._utils._rebuild_")) {
    if (name == "tensor_v2" || name == "tensor_v3" || name == "tensor") return Dense;
    if (name.starts_with("parameter")) return Parameter;
    if (name == "qtensor") return QuantizedTensor;
    if (name == "sparse_tensor" || name == "sparse_csr_tensor") return SparseTensor;
    if (name == "meta_tensor_no_storage") return MetaTensor;
    if (name.starts_with("device_tensor_from_") || name == "xla_tensor") return DeviceTensor;
    return nullptr;
  }
  if (name.starts_with("torch._tensor._rebuild_from_type")) return Subclass;
  if (name == kParameter && call.arguments.size() == 2) return Parameter;
  const bool variable = name == kParameter || name == "torch.autograd.variable.Variable";
  return variable && graph.items(call.state).size() == 5 ? OldVariable : nullptr;
}

}  // namespace baton::serialization::internal
