#include "baton/serialization/write/fit.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/write/computed_tensor.h"
#include "baton/serialization/write/pickler.h"
#include "baton/serialization/write/safetensors_file.h"
#include "baton/serialization/write/torch_archive.h"

namespace baton::serialization::internal {
namespace {

using Kind = Value::Kind;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Whether `text` is UTF-8, allowing the lone surrogates that Python lets pass. Those start with the
// byte ED, and any tail that is valid after EE makes a surrogate or an ordinary character.
bool IsPythonText(const std::string& text) {
  return IsUtf8(text) || IsUtf8(absl::StrReplaceAll(text, {{"\xED", "\xEE"}}));
}

bool IsAllowedGlobal(std::string_view name) {
  constexpr auto kOthers = std::to_array<std::string_view>(
      {"Tensor", "Size", "device", "per_tensor_affine", "per_tensor_symmetric",
       "per_channel_affine", "per_channel_symmetric", "per_channel_affine_float_qparams"});
  if (!absl::ConsumePrefix(&name, "torch.")) return false;
  return IsLayoutName(name) || DtypeFromName(name).has_value() ||
         std::ranges::count(kOthers, name) > 0;
}

// Whether `weights_only` can rebuild `object`. Any other object could be rebuilt only by a call
// that the file names.
bool IsAllowedObject(const InertObject& object) {
  constexpr auto kTypes = std::to_array<std::string_view>({"torch.device", "builtins.complex"});
  return std::ranges::count(kTypes, object.type) > 0 && object.state.is_none() &&
         object.items.empty() && object.entries.empty() &&
         std::ranges::all_of(object.arguments, [](const Value& v) {
           return v.is_int() || v.is_float() || (v.is_string() && IsPythonText(v.as_string()));
         });
}

// Whether `weights_only` can rebuild a dict with this `Value::instance`.
bool IsAllowedDict(const Value& instance) {
  if (instance.is_none()) return false;
  const InertObject& object = instance.object();
  if (object.type == "collections.Counter") return object.state.is_none();
  return object.type == kOrderedDict && (object.state.is_none() || object.state.is_dict());
}

bool IsHashable(const Value& value) {
  if (value.kind() == Kind::kTuple) return std::ranges::all_of(value.items(), IsHashable);
  return !value.is_dict() && value.kind() != Kind::kList && value.kind() != Kind::kSet;
}

std::string Utf8Name(const Value& key) {
  std::string name = KeyName(key);
  return IsUtf8(name) ? name : absl::CHexEscape(name);
}

class Fitter {
 public:
  explicit Fitter(const SaveOptions& options) : options_(options) {}

  // `flattened`: whether DCP turns the keys at this level into parts of a name.
  Value ForPickle(const Value& value, bool flattened);
  Value ForDcp(const Value& root);
  void ForSafetensors(const Value& value, Value& flat);

  absl::Status status(std::string_view format) const;

 private:
  Value FitText(const Value& text);
  Value FitItems(const Value& value, bool flattened);
  Value FitEntries(const Value& value, bool flattened);
  Value FitDict(const Value& dict, bool flattened);
  std::optional<LazyTensor> FitToSafetensors(const LazyTensor& tensor);
  void NotePlainDict(const Value& dict);
  void NoteAttributes(const Value& tensor);
  void NoteChanges(const LazyTensor& tensor, bool apart);

  std::string Name() const {
    return absl::StrJoin(path_, ".", [](std::string* out, const Value& k) { *out += KeyName(k); });
  }
  std::string Line(std::string_view what) const {
    return absl::StrCat(path_.empty() ? "the root" : Quoted(Name()), " ", what);
  }
  void Changed(std::string_view what) {
    if (options_.on_change) options_.on_change(Line(what));
  }
  void Lost(std::string_view what, std::string_view instead) {
    if (options_.lossy) return Changed(absl::StrCat(what, ", and is ", instead));
    if (++losses_ <= kListedLosses) absl::StrAppend(&listed_, "\n  ", Line(what));
  }

  static constexpr int64_t kListedLosses = 20;

  const SaveOptions& options_;
  std::vector<Value> path_;
  int64_t losses_ = 0;
  std::string listed_;
  absl::flat_hash_set<const void*> checked_texts_;
  absl::flat_hash_map<const void*, std::string> storage_owners_;
};

Value Fitter::ForPickle(const Value& value, bool flattened) {
  switch (value.kind()) {
    case Kind::kBigInt:
      if (value.as_string().size() < 256) return value;
      Lost("is an integer of more than 255 bytes", "written as those bytes");
      return Value::Bytes(value.as_string());
    case Kind::kString:
    case Kind::kBytes:
      return FitText(value);
    case Kind::kGlobal:
      if (IsAllowedGlobal(value.as_string())) return value;
      Lost(absl::StrCat("names the class or function ", value.ToString()), "written as a string");
      return Utf8Name(value.as_string());
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kSet:
      return FitItems(value, flattened);
    case Kind::kDict:
      return FitDict(value, flattened);
    case Kind::kTensor:
      NoteAttributes(value);
      NoteChanges(value.tensor(), /*apart=*/flattened);
      return value;
    case Kind::kObject:
      if (IsAllowedObject(value.object())) return value;
      Lost(absl::StrCat("is an object of type ", Quoted(value.object().type)),
           "written as a dict of its contents");
      return FitEntries(value, flattened);
    default:
      return value;
  }
}

Value Fitter::FitText(const Value& text) {
  const std::string& contents = text.as_string();
  if (std::ssize(contents) > Pickler::kMaxTextBytes) {
    Lost("is 2 GiB or longer", "written as None");
    return {};
  }
  if (!text.is_string() || checked_texts_.contains(&contents)) return text;
  if (!IsPythonText(contents)) {
    Lost("holds a string that is not UTF-8", "written with bytes in its place");
    return Value::Bytes(contents);
  }
  if (contents.size() >= 1024) checked_texts_.insert(&contents);
  return text;
}

Value Fitter::FitItems(const Value& value, bool flattened) {
  std::vector<Value> items;
  items.reserve(value.size());
  for (const Value& item : value.items()) {
    path_.emplace_back(items.size());
    items.push_back(ForPickle(item, flattened && value.kind() == Kind::kList));
    path_.pop_back();
  }
  if (value.kind() == Kind::kTuple) return Value::Tuple(std::move(items));
  if (value.kind() == Kind::kSet) {
    if (std::ranges::all_of(items, IsHashable)) return Value::SetOf(std::move(items));
    Lost("is a set of containers or objects", "written as a list");
  }
  return Value::List(std::move(items));
}

Value Fitter::FitEntries(const Value& value, bool flattened) {
  Value fitted = Value::Dict();
  bool stringified = false;
  for (const auto& [key, item] : value.Children()) {
    path_.push_back(key);
    Value new_key = flattened ? Value(Utf8Name(key)) : ForPickle(key, false);
    stringified |= flattened && new_key != key;
    if (!IsHashable(new_key)) {
      Lost("has a container or object as its key", "written under a string");
      new_key = Utf8Name(key);
    }
    if (fitted.Find(new_key) != nullptr) {
      Lost("would have the key of an earlier entry", "left out");
    } else {
      fitted.Set(std::move(new_key), ForPickle(item, flattened));
    }
    path_.pop_back();
  }
  if (stringified) Changed("has keys that become strings");
  return fitted;
}

Value Fitter::FitDict(const Value& dict, bool flattened) {
  Value fitted = FitEntries(dict, flattened);
  if (flattened || !IsAllowedDict(dict.instance())) {
    NotePlainDict(dict);
    return fitted;
  }
  const InertObject& instance = dict.instance().object();
  return Value::DictSubclass({.type = instance.type,
                              .state = ForPickle(instance.state, /*flattened=*/false),
                              .entries = {fitted.entries().begin(), fitted.entries().end()}});
}

// Reports that a dict loses its class and attributes. Python's own writers of DCP and safetensors
// drop them too, so this is not an error.
void Fitter::NotePlainDict(const Value& dict) {
  if (dict.instance().is_none()) return;
  const std::string& type = dict.instance().object().type;
  if (type != kOrderedDict) Changed(absl::StrCat("is a ", type, ", and loses that class"));
  for (const auto& [name, value] : dict.instance().Children()) {
    Changed(absl::StrCat("has the attribute ", Quoted(KeyName(name)), ", which is left out"));
  }
}

void Fitter::NoteAttributes(const Value& tensor) {
  for (const auto& [name, value] : tensor.instance().Children()) {
    if (Flatten(value).empty()) continue;
    path_.push_back(name);
    Lost("is an attribute of a tensor", "left out");
    path_.pop_back();
  }
}

Value Fitter::ForDcp(const Value& root) {
  if (root.is_dict()) return FitDict(root, /*flattened=*/true);
  Lost(absl::StrCat("is of type ", ToString(root.kind()), ", not a dict"), "written as one");
  if (root.is_object() || root.size() > 0) return FitEntries(root, /*flattened=*/true);
  return FitEntries(Value::Dict({{"", root}}), /*flattened=*/true);
}

std::optional<LazyTensor> Fitter::FitToSafetensors(const LazyTensor& tensor) {
  if (!tensor.has_data()) {
    Lost("is a meta tensor", "left out");
    return std::nullopt;
  }
  if (tensor.is_quantized()) {
    Lost("is quantized", "written as float32");
    return ComputedTensor(at::kFloat, tensor.shape(),
                          [tensor] { return tensor.Materialize({.dtype = at::kFloat}); });
  }
  if (SafetensorsDtype(tensor).empty()) {
    Lost(absl::StrCat("has the dtype ", DtypeName(tensor.dtype())), "left out");
    return std::nullopt;
  }
  if (tensor.layout() != at::kStrided) Lost("is sparse", "written dense");
  NoteChanges(tensor, /*apart=*/true);
  return tensor;
}

void Fitter::NoteChanges(const LazyTensor& tensor, bool apart) {
  if (!options_.on_change) return;
  if (tensor.is_numpy()) Changed("is a NumPy array, and becomes a tensor");
  if (!apart || tensor.storage_id() == nullptr || tensor.numel() == 0) return;
  const auto [owner, fresh] = storage_owners_.try_emplace(tensor.storage_id(), Name());
  if (fresh) return;
  Changed(absl::StrCat("shares a storage with ", Quoted(owner->second), ", and is written apart"));
}

void Fitter::ForSafetensors(const Value& value, Value& flat) {
  if (value.is_tensor()) {
    NoteAttributes(value);
    const Value name = Name();
    if (!IsUtf8(name.as_string())) {
      Lost("has a name that is not UTF-8", "left out");
    } else if (name.as_string() == "__metadata__" || flat.Find(name) != nullptr) {
      Lost("has a name that is taken", "left out");
    } else if (std::optional<LazyTensor> tensor = FitToSafetensors(value.tensor())) {
      flat.Set(name, *std::move(tensor));
    }
    return;
  }
  // One line stands for a whole branch without tensors.
  if (!(path_.empty() && value.is_dict()) && Flatten(value).empty()) {
    return Lost(absl::StrCat("is no tensor (", ToString(value.kind()), ")"), "left out");
  }
  NotePlainDict(value);
  if (path_.size() == 1) Changed("is nested, and its tensors get dotted names");
  for (const auto& [key, child] : value.Children()) {
    path_.push_back(key);
    ForSafetensors(child, flat);
    path_.pop_back();
  }
}

absl::Status Fitter::status(std::string_view format) const {
  if (losses_ == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      format, " cannot hold everything; remove these, or allow a lossy save:", listed_,
      losses_ > kListedLosses ? absl::StrCat("\n  and ", losses_ - kListedLosses, " more") : ""));
}

}  // namespace

absl::StatusOr<Value> Fit(const Value& value, Format format, const SaveOptions& options) {
  Fitter fitter(options);
  Value fitted = Value::Dict();
  absl::Status status;
  switch (format) {
    case Format::kTorch:
      fitted = fitter.ForPickle(value, /*flattened=*/false);
      status = fitter.status("a weights-only torch.save file");
      break;
    case Format::kSafetensors:
      fitter.ForSafetensors(value, fitted);
      status = fitter.status("safetensors");
      break;
    case Format::kDcp:
      fitted = fitter.ForDcp(value);
      status = fitter.status("a distributed checkpoint");
      break;
  }
  if (!status.ok()) return status;
  return fitted;
}

bool IsDcpLeaf(const Value& value) {
  if (value.is_dict()) return false;
  if (value.kind() != Kind::kList) return true;
  return std::ranges::all_of(
      value.items(), [](const Value& item) { return !item.is_tensor() && IsDcpLeaf(item); });
}

}  // namespace baton::serialization::internal
