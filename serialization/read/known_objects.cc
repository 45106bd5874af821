#include "baton/serialization/read/known_objects.h"

#include <c10/util/Half.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "baton/base/text.h"
#include "baton/serialization/internal/dtypes.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/read/rebuild.h"

namespace baton::serialization::internal {
namespace {

using Kind = Value::Kind;

// Python 2's bytes may have been taken for text.
bool HasBytes(const Value& value) { return value.kind() == Kind::kBytes || value.is_string(); }

std::optional<Value> EncodeLatin1(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = base::internal::FirstCharacter(text);
    if (size == 0 || code > 0xff) return std::nullopt;
    bytes += static_cast<char>(code);
    text.remove_prefix(size);
  }
  return Value::Bytes(std::move(bytes));
}

bool HoldsTensor(const Value& value) {
  return value.is_tensor() ||
         std::ranges::any_of(value.Children(), HoldsTensor, &Value::Entry::second);
}

std::optional<Value> AsDict(InertObject& object) {
  // `Flatten` would not find tensors among the attributes of a dict.
  if (HoldsTensor(object.state)) return std::nullopt;
  std::vector<Value::Entry> entries;
  if (!object.arguments.empty() && object.type != "collections.defaultdict") {
    const Value& initial = object.arguments[0];
    entries.assign(initial.entries().begin(), initial.entries().end());
    for (const Value& pair : initial.items()) {
      if (pair.items().size() != 2) return std::nullopt;
      entries.emplace_back(pair.items()[0], pair.items()[1]);
    }
  }
  object.entries.insert(object.entries.begin(), entries.begin(), entries.end());
  if (object.type == "builtins.dict") return Value::Dict(std::move(object.entries));
  return Value::DictSubclass(std::move(object));
}

std::optional<Value> AsStandard(InertObject& object) {
  const std::string_view type = object.type;
  const std::vector<Value>& arguments = object.arguments;
  if (type == "collections.OrderedDict" || type == "collections.defaultdict" ||
      type == "collections.Counter" || type == "builtins.dict") {
    return AsDict(object);
  }
  if (type == "builtins.bytes" || type == "builtins.bytearray") {
    if (arguments.empty()) return Value::Bytes("");
    if (arguments[0].kind() == Kind::kBytes) return arguments[0];
  }
  if (arguments.empty()) return std::nullopt;
  const Value& first = arguments[0];
  if ((type == "_codecs.encode" || type == "builtins.bytearray") && arguments.size() == 2 &&
      first.is_string() && (arguments[1] == "latin1" || arguments[1] == "latin-1")) {
    return EncodeLatin1(first.as_string());
  }
  if ((type == "builtins.set" || type == "builtins.frozenset") && first.is_sequence()) {
    return Value::SetOf({first.items().begin(), first.items().end()});
  }
  if (type == "torch.serialization._get_layout" && first.is_string()) {
    return Value::Global(first.as_string());
  }
  if (type == "torch.Size" || type == "torch.jit._pickle.restore_type_tag" ||
      (type.starts_with("torch.jit._pickle.build_") && type.ends_with("list"))) {
    return first;
  }
  return std::nullopt;
}

struct NumpyDtype {
  std::string_view code;
  bool big_endian;
};

NumpyDtype ReadNumpyDtype(const Value& value) {
  if (!value.is_object()) return {};
  const InertObject& object = value.object();
  if (object.type != "numpy.dtype" || object.arguments.empty() ||
      !object.arguments[0].is_string()) {
    return {};
  }
  const Value* order = object.state.Find(1);
  return {object.arguments[0].as_string(), order != nullptr && *order == ">"};
}

std::optional<Value> AsNumpyScalar(const Value& type, const Value& data) {
  const auto [code, big_endian] = ReadNumpyDtype(type);
  const auto dtype = FindDtype(&DtypeNames::numpy, code);
  if (!dtype || !HasBytes(data) || data.as_string().size() != c10::elementSize(*dtype)) {
    return std::nullopt;
  }
  std::string bytes = data.as_string();
  if (big_endian) std::ranges::reverse(bytes);
  if (code == "b1") return Value(bytes[0] != 0);
  if (code[0] == 'i') return Value::BigInt(bytes);
  if (code[0] == 'u') return Value::BigInt(bytes + '\0');
  if (code == "f8") return Value(LoadLittle<double>(bytes.data()));
  if (code == "f4") return Value(LoadLittle<float>(bytes.data()));
  if (code != "f2") return std::nullopt;
  return Value(
      static_cast<float>(c10::Half(LoadLittle<uint16_t>(bytes.data()), c10::Half::from_bits())));
}

// `axes`, if any, permutes a row-major array.
absl::StatusOr<std::optional<Value>> AsNumpyArray(const Value& shape, const Value& type,
                                                  bool fortran, const Value& data,
                                                  const Value& axes, std::string_view file) {
  const auto [code, big_endian] = ReadNumpyDtype(type);
  const auto dtype = FindDtype(&DtypeNames::numpy, code);
  if (!dtype || !HasBytes(data)) return std::nullopt;
  TensorSpec spec = {.dtype = *dtype, .is_numpy = true};
  for (const Value& size : shape.items()) spec.shape.push_back(size.is_int() ? size.as_int() : -1);
  ABSL_RETURN_IF_ERROR(CheckShape(spec.shape));
  if (spec.numel() * spec.itemsize() != std::ssize(data.as_string())) {
    return absl::DataLossError("a NumPy array's data does not match its shape");
  }
  if (fortran) std::ranges::reverse(spec.shape);
  spec.strides = RowMajorStrides(spec.shape);
  if (fortran) {
    std::ranges::reverse(spec.shape);
    std::ranges::reverse(spec.strides);
  }
  if (axes.size() > 0) {
    const TensorSpec plain = spec;
    if (axes.items().size() != plain.shape.size()) return std::nullopt;
    for (size_t i = 0; const Value& axis : axes.items()) {
      if (!axis.is_int() || !Contains(std::ssize(plain.shape), axis.as_int(), 1))
        return std::nullopt;
      spec.shape[i] = plain.shape[axis.as_int()];
      spec.strides[i++] = plain.strides[axis.as_int()];
    }
  }
  spec.data = Stored{
      MemorySource(std::string(file), data.as_string(), std::make_shared<Value>(data)), big_endian};
  ABSL_RETURN_IF_ERROR(CheckView(spec));
  return std::optional<Value>(MakeLazy(std::move(spec)));
}

absl::StatusOr<std::optional<Value>> AsNumpy(std::string_view function, const InertObject& object,
                                             std::string_view file) {
  const std::vector<Value>& arguments = object.arguments;
  if (function == "multiarray.scalar" && arguments.size() == 2) {
    return AsNumpyScalar(arguments[0], arguments[1]);
  }
  if (function == "multiarray._reconstruct" && object.state.items().size() >= 4) {
    const auto state = object.state.items().last(4);  // After a version, if there is one.
    return AsNumpyArray(state[0], state[1], state[2] == true || state[2] == 1, state[3], {}, file);
  }
  if (function == "numeric._frombuffer" && arguments.size() >= 4) {
    return AsNumpyArray(arguments[2], arguments[1], arguments[3] == "F", arguments[0],
                        arguments.size() > 4 ? arguments[4] : Value(), file);
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Value> Interpret(InertObject object, std::string_view file) {
  std::vector<Value>& arguments = object.arguments;
  // These two functions are how protocols below 2 make an instance of a class.
  const bool reconstructor = object.type == "copyreg._reconstructor" && arguments.size() == 3;
  if ((reconstructor || object.type == "copyreg.__newobj__") && !arguments.empty() &&
      arguments[0].kind() == Kind::kGlobal) {
    object.type = arguments[0].as_string();
    arguments.erase(arguments.begin(), arguments.begin() + (reconstructor ? 2 : 1));
    if (reconstructor) {
      const Value base = std::exchange(arguments, {})[0];
      object.entries.insert(object.entries.end(), base.entries().begin(), base.entries().end());
      object.items.insert(object.items.end(), base.items().begin(), base.items().end());
      if (!base.is_none() && !base.is_dict() && !base.is_sequence()) arguments.push_back(base);
    }
  }
  std::optional<Value> known;
  std::string_view type = object.type;
  if (absl::ConsumePrefix(&type, "numpy.core.") || absl::ConsumePrefix(&type, "numpy._core.")) {
    ABSL_ASSIGN_OR_RETURN(known, AsNumpy(type, object, file));
  } else {
    known = AsStandard(object);
  }
  return known ? *std::move(known) : Value::Object(std::move(object));
}

}  // namespace baton::serialization::internal
