#include "baton/serialization/write/safetensors_file.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/serialization/internal/dtypes.h"
#include "baton/serialization/internal/text.h"
#include "nlohmann/json.hpp"

namespace baton::serialization::internal {
namespace {

constexpr size_t kMaxHeaderBytes = 100'000'000;

// PyTorch counts pairs of four-bit floats, and safetensors single ones.
std::vector<int64_t> SafetensorsShape(const LazyTensor& tensor) {
  std::vector<int64_t> shape = tensor.shape().vec();
  if (tensor.dtype() == at::kFloat4_e2m1fn_x2) shape.back() *= 2;
  return shape;
}

}  // namespace

std::string_view SafetensorsDtype(const LazyTensor& tensor) {
  const at::ScalarType dtype = tensor.dtype();
  // safetensors 0.7 refuses a whole file that names one of these.
  if (dtype == at::kFloat8_e4m3fnuz || dtype == at::kFloat8_e5m2fnuz) return "";
  if (dtype == at::kFloat4_e2m1fn_x2 && tensor.shape().empty()) return "";
  const auto row = std::ranges::find(AllDtypes(), dtype, &DtypeNames::dtype);
  return row == AllDtypes().end() ? "" : row->safetensors;
}

absl::Status WriteSafetensors(const Value& tensors, std::map<std::string, std::string> metadata,
                              Output& output, Tally& tally) {
  metadata.try_emplace("format", "pt");
  for (const auto& [key, text] : metadata) {
    if (IsUtf8(key) && IsUtf8(text)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the metadata under ", Quoted(key), " is not UTF-8"));
  }

  // The format allows no padding, so the widest dtypes go first to keep every tensor aligned.
  const std::span<const Value::Entry> entries = tensors.entries();
  const auto tensor = [&](size_t i) -> const LazyTensor& { return entries[i].second.tensor(); };
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return c10::elementSize(tensor(i).dtype()); });
  std::vector<int64_t> offsets(entries.size());
  int64_t end = 0;
  for (const size_t i : order) {
    offsets[i] = end;
    if (__builtin_add_overflow(end, tensor(i).nbytes(), &end)) {
      return absl::InvalidArgumentError("the tensors are too large for one file");
    }
  }

  std::string header = absl::StrCat(R"({"__metadata__":)", nlohmann::json(metadata).dump());
  for (size_t i = 0; i < entries.size() && header.size() < kMaxHeaderBytes; ++i) {
    absl::StrAppend(&header, ",", nlohmann::json(entries[i].first.as_string()).dump(),
                    R"(:{"dtype":")", SafetensorsDtype(tensor(i)), R"(","shape":[)",
                    absl::StrJoin(SafetensorsShape(tensor(i)), ","), R"(],"data_offsets":[)",
                    offsets[i], ",", offsets[i] + tensor(i).nbytes(), "]}");
  }
  header += "}";
  if (header.size() > kMaxHeaderBytes) {
    return absl::InvalidArgumentError("the header would pass safetensors' limit of 100 MB");
  }
  header.resize((header.size() + 7) / 8 * 8, ' ');

  std::string length;
  AppendLittleEndian(length, header.size(), 8);
  ABSL_RETURN_IF_ERROR(output.Append(length));
  ABSL_RETURN_IF_ERROR(output.Append(header));
  for (const size_t i : order) ABSL_RETURN_IF_ERROR(AppendElements(tensor(i), output, tally));
  return absl::OkStatus();
}

}  // namespace baton::serialization::internal
