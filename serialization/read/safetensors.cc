#include "baton/serialization/read/safetensors.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/dtypes.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/json.h"
#include "baton/serialization/read/rebuild.h"

namespace baton::serialization::internal {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;

using Extent = std::pair<int64_t, int64_t>;

absl::StatusOr<LazyTensor> DescribeTensor(const Value& entry, const SourcePtr& file, int64_t start,
                                          Extent& extent) {
  const auto field = [&](std::string_view name) {
    for (const auto& [key, value] : entry.entries()) {
      if (key.as_string() == name) return value;
    }
    return Value();
  };
  const Value name = field("dtype");
  const Value shape = field("shape");
  const Value offsets = field("data_offsets");
  if (!name.is_string() || !shape.is_sequence() || offsets.items().size() != 2 ||
      !std::ranges::all_of(shape.items(), &Value::is_int) ||
      !std::ranges::all_of(offsets.items(), &Value::is_int)) {
    return absl::DataLossError("it needs a dtype, a shape and two data_offsets");
  }
  const auto dtype = FindDtype(&DtypeNames::safetensors, name.as_string());
  if (!dtype)
    return absl::UnimplementedError(absl::StrCat("unknown dtype ", Quoted(name.as_string())));
  TensorSpec spec = {.dtype = *dtype};
  for (const Value& size : shape.items()) spec.shape.push_back(size.as_int());
  ABSL_RETURN_IF_ERROR(CheckShape(spec.shape));
  if (name.as_string() == "F4") {  // The header counts values, and PyTorch pairs of them.
    if (spec.shape.empty() || spec.shape.back() % 2 != 0) {
      return absl::DataLossError("an F4 tensor needs an even last dimension");
    }
    spec.shape.back() /= 2;
  }
  extent = {offsets.items()[0].as_int(), offsets.items()[1].as_int()};
  const auto [begin, end] = extent;
  if (begin < 0 || end < begin || end - begin != spec.numel() * spec.itemsize()) {
    return absl::DataLossError("its data_offsets do not match its shape and dtype");
  }
  if (end > file->size() - start) {
    return absl::DataLossError("the file is cut off (truncated), or the data lies outside it");
  }
  spec.strides = RowMajorStrides(spec.shape);
  spec.data = Stored{RangeSource(file, start + begin, end - begin)};
  return MakeLazy(std::move(spec));
}

}  // namespace

absl::StatusOr<Value> OpenSafetensors(const SourcePtr& file, Context& context, Value* metadata) {
  ABSL_ASSIGN_OR_RETURN(const std::string prefix, file->ReadString(0, kLengthBytes));
  const auto length = LoadLittle<int64_t>(prefix.data());
  if (length < 0 || length > kMaxHeaderBytes) {
    return file->Damaged("the safetensors header is longer than the format's 100,000,000 bytes");
  }
  if (!Contains(file->size(), kLengthBytes, length)) {
    return file->Damaged("the file is cut off (truncated) in its safetensors header");
  }
  ABSL_ASSIGN_OR_RETURN(const Value header, ReadJson(*file, kLengthBytes, length, context));
  if (!header.is_dict()) return file->Damaged("the safetensors header is no JSON object");
  const int64_t start = kLengthBytes + length;
  std::vector<Value::Entry> tensors;
  std::vector<Extent> extents;
  absl::flat_hash_set<std::string_view> names;
  for (const auto& [key, entry] : header.entries()) {
    const std::string& name = key.as_string();
    if (name == "__metadata__") {
      if (metadata != nullptr) *metadata = entry;
      continue;
    }
    if (!names.insert(name).second)
      return file->Damaged(absl::StrCat(Quoted(name), " occurs twice"));
    const auto tensor = DescribeTensor(entry, file, start, extents.emplace_back());
    if (!tensor.ok()) {
      return base::Within(absl::StrCat(file->name(), ": tensor ", Quoted(name)), tensor.status());
    }
    tensors.emplace_back(key, *tensor);
  }
  extents.emplace_back(file->size() - start, file->size() - start);
  std::ranges::sort(extents);
  for (int64_t covered = 0; const auto& [begin, end] : extents) {
    if (begin != covered) {
      return file->Damaged(
          absl::StrCat(begin < covered ? "tensors overlap" : "a hole that no tensor covers ends",
                       " at byte ", start + begin));
    }
    covered = end;
  }
  if (context.to_verify != nullptr) context.to_verify->push_back(file);
  return Value::Dict(std::move(tensors));
}

}  // namespace baton::serialization::internal
