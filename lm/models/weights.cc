#include "baton/lm/models/weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/kernels/internal/weight_cast.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/write/computed_tensor.h"

namespace baton::lm::internal {
namespace {

using serialization::KeyMap;
using serialization::LazyTensor;
using serialization::Value;
using Names = std::map<std::string, std::string>;
using Tensors = std::map<std::string, LazyTensor>;

// Maps names by `keys`, leaving out any that it lacks, and transposes where the file needs that.
KeyMap MapOf(Names keys, const Model& model) {
  auto transposed = std::make_shared<std::set<std::string>>();
  for (const Weight& weight : model.weights) {
    if (weight.linear && model.architecture.transposed) transposed->insert(weight.name);
  }
  const auto transpose = [transposed](const std::string& name, const at::Tensor& tensor) {
    return transposed->contains(name) && tensor.dim() == 2 ? tensor.t() : tensor;
  };
  return {.key =
              [keys = std::make_shared<const Names>(std::move(keys))](const std::string& name) {
                const auto found = keys->find(name);
                return found == keys->end() ? "" : found->second;
              },
          .on_load = transpose,
          .on_save = transpose,
          .ignore = nullptr,
          .cast = kernels::internal::CastWeight};
}

// What torch.compile and DDP put before every key of a model that was saved inside them.
std::string WrapperPrefix(const Tensors& file, const std::string& found = "") {
  for (const char* wrapper : {"_orig_mod.", "module."}) {
    const std::string longer = found + wrapper;
    const auto inside = [&](const auto& entry) { return entry.first.starts_with(longer); };
    const bool deep = std::ranges::count(longer, '.') > 4;
    if (!deep && !file.empty() && std::ranges::all_of(file, inside))
      return WrapperPrefix(file, longer);
  }
  return found;
}

// The key in this file of each of the model's names. `twins` gets further keys of tied weights.
Names FindKeys(const Tensors& file, const Model& model, Names& twins) {
  const Architecture& architecture = model.architecture;
  const std::string wrappers = WrapperPrefix(file);
  const bool prefixed = std::ranges::any_of(file, [&](const auto& entry) {
    return entry.first.starts_with(wrappers + architecture.key_prefix);
  });
  const auto key_of = [&](const std::string& name) {
    return absl::StrCat(wrappers, absl::StripPrefix(architecture.key(name),
                                                    prefixed ? "" : architecture.key_prefix));
  };
  Names keys;
  for (const Weight& weight : model.weights) keys[weight.name] = key_of(weight.name);
  // A writer may keep any of a tied weight's keys.
  for (const auto& tie : architecture.layers.ties()) {
    std::string& chosen = keys[tie.front()];
    for (const std::string& name : tie) {
      const std::string key = key_of(name);
      if (!file.contains(key) || key == chosen) continue;
      if (file.contains(chosen)) {
        twins[key] = chosen;
      } else {
        chosen = key;
      }
    }
    for (const std::string& name : tie) keys[name] = chosen;
  }
  return keys;
}

absl::Status CheckTwins(const Tensors& file, const Names& twins) {
  for (const auto& [twin, key] : twins) {
    ABSL_ASSIGN_OR_RETURN(const uint32_t checksum, file.at(key).Crc32());
    ABSL_ASSIGN_OR_RETURN(const uint32_t other, file.at(twin).Crc32());
    if (checksum == other && file.at(key).shape() == file.at(twin).shape()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(twin, " differs from ", key, ", and this model ties the two"));
  }
  return absl::OkStatus();
}

// Saved runs hold the fingerprint, so its format and its computation must not change.
absl::StatusOr<std::string> Fingerprint(const LazyTensor& first, const LazyTensor& last) {
  ABSL_ASSIGN_OR_RETURN(const auto rows,
                        first.Narrow(0, 0, std::min<int64_t>(first.shape()[0], 256)));
  ABSL_ASSIGN_OR_RETURN(const uint32_t start, rows.Crc32());
  ABSL_ASSIGN_OR_RETURN(const uint32_t end, last.Crc32());
  return absl::StrFormat("weights with checksum %08x%08x", start, end);
}

at::Tensor Converted(const at::Tensor& tensor, at::ScalarType dtype) {
  if (!tensor.is_floating_point() || tensor.scalar_type() == dtype) return tensor;
  at::Tensor converted = kernels::internal::CastWeight(tensor, dtype);
  TORCH_CHECK(dtype != at::kHalf || converted.is_meta() || !converted.isinf().any().item<bool>(),
              "it has values beyond the range of fp16. Export as bf16 or fp32");
  return converted;
}

LazyTensor ConvertedByRows(const LazyTensor& matrix, const std::string& name,
                           at::ScalarType dtype) {
  if (!at::isFloatingType(matrix.dtype()) || matrix.dtype() == dtype) return matrix;
  constexpr int64_t kBlockElements = 1 << 20;
  const auto convert = [=](int64_t first, int64_t count) -> absl::StatusOr<at::Tensor> {
    ABSL_ASSIGN_OR_RETURN(const LazyTensor rows, matrix.Narrow(0, first, count));
    ABSL_ASSIGN_OR_RETURN(at::Tensor block, rows.Materialize());
    const absl::Status status = base::Catching([&] { block = Converted(block.detach(), dtype); });
    ABSL_RETURN_IF_ERROR(base::Within(name, status));
    return block;
  };
  return serialization::internal::ComputedRows(
      dtype, matrix.shape(), kBlockElements / (matrix.shape()[1] + 1) + 1, convert);
}

}  // namespace

absl::StatusOr<Pretrained> InspectWeights(const std::filesystem::path& folder, const Model& model,
                                          bool will_load) {
  ABSL_ASSIGN_OR_RETURN(const Value file, serialization::Open(folder));
  Tensors tensors;
  for (const auto& named : serialization::Flatten(file)) tensors.emplace(named.name, named.tensor);
  Names twins;
  const Names keys = FindKeys(tensors, model, twins);
  Pretrained result = {.folder = folder, .keys = MapOf(keys, model)};
  result.keys.ignore = [twins, endings = model.architecture.ignored_keys](const std::string& key) {
    return twins.contains(key) ||
           std::ranges::any_of(endings, [&](const std::string& end) { return key.ends_with(end); });
  };

  module::NamedTensors wanted;  // Shapes with no memory behind them.
  for (const Weight& weight : model.weights) {
    wanted.insert(weight.name, at::empty({}).expand(weight.shape));
  }
  ABSL_ASSIGN_OR_RETURN(const auto report, serialization::CheckLoad(file, wanted, result.keys));
  if (const std::string faults = report.ToString(/*max_keys=*/3); !faults.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the weights in ", folder.string(), " do not fit its config.json:\n", faults));
  }
  Value as_stored = Value::Dict();
  for (const Weight& weight : model.weights) {
    const LazyTensor& tensor = tensors.at(keys.at(weight.name));
    if (will_load && weight.shape.size() >= 2 &&
        (!at::isFloatingType(tensor.dtype()) || c10::elementSize(tensor.dtype()) < 2)) {
      return absl::UnimplementedError(absl::StrCat(folder.string(), ": ", keys.at(weight.name),
                                                   " is ", serialization::DtypeName(tensor.dtype()),
                                                   ", and quantized weights are not implemented"));
    }
    result.bf16_matrices &= weight.shape.size() != 2 || tensor.dtype() == at::kBFloat16;
    as_stored.Set(weight.name, tensor);
  }
  if (const absl::Status same = CheckTwins(tensors, will_load ? twins : Names()); !same.ok()) {
    return absl::Status(same.code(), absl::StrCat(folder.string(), ": ", same.message()));
  }
  ABSL_ASSIGN_OR_RETURN(result.by_name,
                        serialization::MapKeys(as_stored, {.on_save = result.keys.on_load}));
  ABSL_ASSIGN_OR_RETURN(result.fingerprint,
                        Fingerprint(tensors.at(keys.at(model.weights.front().name)),
                                    tensors.at(keys.at(model.weights.back().name))));
  return result;
}

absl::StatusOr<std::string> Checksum(const Value& tensors) {
  std::map<std::string, uint32_t> checksums;
  for (const auto& named : serialization::Flatten(tensors)) {
    ABSL_ASSIGN_OR_RETURN(checksums[named.name], named.tensor.Crc32());
  }
  std::string all;
  for (const auto& [name, checksum] : checksums) absl::StrAppend(&all, name, " ", checksum, "\n");
  return absl::StrFormat("%08x", static_cast<uint32_t>(absl::ComputeCrc32c(all)));
}

absl::StatusOr<Value> WeightsForFile(const Value& by_name, const Model& model,
                                     at::ScalarType dtype) {
  Names keys;
  for (const Weight& weight : model.weights) keys[weight.name] = weight.key;
  KeyMap map = MapOf(std::move(keys), model);
  map.on_save = [dtype, transpose = map.on_save](const std::string& name,
                                                 const at::Tensor& tensor) {
    return Converted(transpose(name, tensor), dtype);
  };
  // A transform holds a whole tensor in both types, and a table may be much of the model.
  Value weights = by_name;
  for (const Weight& weight : model.weights) {
    const Value* table = by_name.Find(weight.name);
    if (table == nullptr || weight.linear || weight.shape.size() != 2) continue;
    weights.Set(weight.name, ConvertedByRows(table->tensor(), weight.name, dtype));
  }
  return serialization::MapKeys(weights, map);
}

}  // namespace baton::lm::internal
