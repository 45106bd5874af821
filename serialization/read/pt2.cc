#include "baton/serialization/read/pt2.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/json.h"
#include "baton/serialization/read/rebuild.h"

namespace baton::serialization::internal {
namespace {

constexpr std::string_view kMarker = "archive_format";
constexpr std::string_view kOldMarker = "serialized_exported_program.json";
constexpr int64_t kStrided = 7;

// The shallowest record called `name`, or null.
const zip::Entry* FindAnywhere(const zip::Archive& archive, std::string_view name) {
  const zip::Entry* found = nullptr;
  for (const zip::Entry& entry : archive.entries()) {
    if (!entry.name.ends_with(name)) continue;
    const std::string_view folder = entry.name.substr(0, entry.name.size() - name.size());
    if ((folder.empty() || folder.ends_with('/')) &&
        (found == nullptr || entry.name.size() < found->name.size())) {
      found = &entry;
    }
  }
  return found;
}

const Value& At(const Value& object, const char* key) {
  if (const Value* value = object.Find(key)) return *value;
  throw std::invalid_argument(absl::StrCat("it has no '", key, "'"));
}

at::DimVector Integers(const Value& list) {
  if (list.size() > kMaxDimensions) throw std::invalid_argument("it has too many dimensions");
  at::DimVector integers;
  for (const Value& item : list.items()) integers.push_back(At(item, "as_int").as_int());
  return integers;
}

absl::StatusOr<Value> DescribeTensor(const zip::Archive& archive, const std::string& folder,
                                     const Value& payload, bool big_endian) {
  if (At(payload, "use_pickle").as_bool()) {
    return absl::UnimplementedError(
        "it is a tensor subclass or a custom object. Export the model with plain tensors");
  }
  const Value& meta = At(payload, "tensor_meta");
  const auto dtype = ExportedDtype(At(meta, "dtype").as_int());
  if (!dtype || At(meta, "layout").as_int() != kStrided) {
    return absl::UnimplementedError("it is not dense, or has an unknown dtype");
  }
  const zip::Entry* entry = archive.Find(folder + At(payload, "path_name").as_string());
  if (entry == nullptr) return absl::DataLossError("its data is missing");
  TensorSpec spec = {.dtype = *dtype,
                     .requires_grad = At(meta, "requires_grad").as_bool() &&
                                      (isFloatingType(*dtype) || isComplexType(*dtype)),
                     .is_parameter = At(payload, "is_param").as_bool(),
                     .shape = Integers(At(meta, "sizes")),
                     .strides = Integers(At(meta, "strides")),
                     .offset = At(At(meta, "storage_offset"), "as_int").as_int(),
                     .data = Stored{archive.Record(*entry), big_endian}};
  if (spec.strides.size() != spec.shape.size()) return absl::DataLossError("its strides are bad");
  ABSL_RETURN_IF_ERROR(CheckShape(spec.shape));
  if (entry->size == 0 && spec.numel() > 0) {
    return absl::FailedPreconditionError(
        "it has no data. Export a model that has real weights, not one on the meta device");
  }
  ABSL_RETURN_IF_ERROR(CheckView(spec));
  return MakeLazy(std::move(spec));
}

absl::StatusOr<Value> ReadTensors(const zip::Archive& archive, const std::string& folder,
                                  const zip::Entry* config, bool big_endian, Context& context) {
  if (config == nullptr) return Value::Dict();
  const SourcePtr record = archive.Record(*config);
  ABSL_ASSIGN_OR_RETURN(const Value json, ReadJson(*record, 0, record->size(), context));
  const Value* payloads = json.Find("config");
  if (payloads == nullptr) return record->Damaged("it has no 'config'");
  std::vector<Value::Entry> tensors;
  absl::flat_hash_set<std::string_view> names;
  for (const auto& [name, payload] : payloads->entries()) {
    const auto tensor = base::Catching(
        [&, &it = payload] { return DescribeTensor(archive, folder, it, big_endian); });
    const std::string where = absl::StrCat(archive.file()->name(), ": ", Quoted(name.as_string()));
    if (absl::IsInternal(tensor.status())) {
      return absl::DataLossError(absl::StrCat(where, ": ", tensor.status().message()));
    }
    ABSL_RETURN_IF_ERROR(base::Within(where, tensor.status()));
    if (!names.insert(name.as_string()).second) return absl::DataLossError(where + " occurs twice");
    tensors.emplace_back(name, *tensor);
  }
  return Value::Dict(std::move(tensors));
}

}  // namespace

bool IsPt2(const zip::Archive& archive) {
  return FindAnywhere(archive, kMarker) != nullptr || FindAnywhere(archive, kOldMarker) != nullptr;
}

absl::StatusOr<Pt2> ReadPt2(const zip::Archive& archive, Context& context) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(archive.file()->name(), ": ", why));
  };
  constexpr char kTooOld[] = "its format is an old one. Export it again with PyTorch 2.10 or later";
  const zip::Entry* marker = FindAnywhere(archive, kMarker);
  if (marker == nullptr) return refuse(kTooOld);
  const std::string top(marker->name.substr(0, marker->name.size() - kMarker.size()));
  const std::string models = top + "models/";
  std::vector<const zip::Entry*> graphs;
  bool compiled = false;
  for (const zip::Entry& entry : archive.entries()) {
    if (entry.name.starts_with(models) && entry.name.ends_with(".json")) graphs.push_back(&entry);
    compiled |= absl::StrContains(entry.name, "data/aotinductor/");
  }
  if (graphs.size() != 1) {
    return refuse(absl::StrCat(
        !graphs.empty() ? "it holds several programs"
        : compiled      ? "it is a package that AOTInductor compiled, and holds no graph"
                        : "it holds no graph",
        ". Save one with torch.export.save(torch.export.export(model, inputs), path)"));
  }
  std::string_view name = graphs[0]->name.substr(models.size());
  name.remove_suffix(std::string_view(".json").size());

  bool big_endian = false;
  if (const zip::Entry* order = archive.Find(top + "byteorder")) {
    ABSL_ASSIGN_OR_RETURN(const std::string text, context.ReadAll(*archive.Record(*order)));
    big_endian = text == "big";
  }
  Pt2 pt2 = {.graph = archive.Record(*graphs[0])};
  for (const auto& [part, tensors] :
       {std::pair{"weights", &pt2.weights}, {"constants", &pt2.constants}}) {
    const std::string folder = absl::StrCat(top, "data/", part, "/");
    const zip::Entry* config = archive.Find(absl::StrCat(folder, name, "_", part, "_config.json"));
    if (config == nullptr && tensors == &pt2.weights) return refuse(kTooOld);
    ABSL_ASSIGN_OR_RETURN(*tensors, ReadTensors(archive, folder, config, big_endian, context));
  }
  if (context.to_verify != nullptr) {
    for (const zip::Entry& entry : archive.entries()) {
      context.to_verify->push_back(archive.Record(entry));
    }
  }
  return pt2;
}

std::optional<c10::ScalarType> ExportedDtype(int64_t number) {
  using enum c10::ScalarType;
  constexpr std::array kFromOne = {Byte,          Char,  Short,   Int,         Long,
                                   Half,          Float, Double,  ComplexHalf, ComplexFloat,
                                   ComplexDouble, Bool,  BFloat16};
  constexpr std::array kFrom28 = {UInt16,          Float8_e4m3fn,  Float8_e5m2, Float8_e4m3fnuz,
                                  Float8_e5m2fnuz, Float8_e8m0fnu, UInt32,      UInt64};
  if (number >= 1 && number <= std::ssize(kFromOne)) return kFromOne[number - 1];
  if (number >= 28 && number < 28 + std::ssize(kFrom28)) return kFrom28[number - 28];
  return std::nullopt;
}

}  // namespace baton::serialization::internal
