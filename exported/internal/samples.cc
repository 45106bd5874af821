#include "baton/exported/internal/samples.h"

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/exported/internal/program_impl.h"
#include "baton/serialization/open.h"

namespace baton::exported::internal {
namespace {

using serialization::LazyTensor;
using serialization::Value;

std::string DescribeInput(const Model& model, const Input& input) {
  std::vector<std::string> sizes = {"samples"};
  for (size_t i = 1; i < input.sizes.size(); ++i) {
    const auto& [least, most, symbol] = input.sizes[i];
    sizes.push_back(symbol.empty() ? absl::StrCat(least)
                    : most > int64_t{1} << 40
                        ? absl::StrCat(std::max<int64_t>(least, 1), " or more")
                        : absl::StrCat(std::max<int64_t>(least, 1), " to ", most));
  }
  return absl::StrCat(serialization::DtypeName(model.graph.slots[input.slot].dtype), "[",
                      absl::StrJoin(sizes, ", "), "]");
}

// Bytes are not taken for floats, since images would need scaling too.
absl::Status CheckFits(const Model& model, const Input& input, const LazyTensor& tensor,
                       std::map<std::string, int64_t>& symbols) {
  const at::ScalarType dtype = model.graph.slots[input.slot].dtype;
  bool fits = tensor.shape().size() == input.sizes.size() &&
              isFloatingType(dtype) == isFloatingType(tensor.dtype()) &&
              isComplexType(dtype) == isComplexType(tensor.dtype());
  for (size_t i = 1; fits && i < input.sizes.size(); ++i) {
    const auto& [least, most, symbol] = input.sizes[i];
    const int64_t size = tensor.shape()[i];
    fits = size >= least && size <= most;
    if (!symbol.empty() && symbols.emplace(symbol, size).first->second != size) {
      return absl::InvalidArgumentError(
          absl::StrCat("dimension ", i, " of '", input.name, "' is ", size,
                       ", but the program ties it to another input's, of ", symbols[symbol]));
    }
  }
  if (fits) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "'", input.name, "' is ", tensor.ToString(), ", but the program takes ",
      DescribeInput(model, input), ". Save it so, or export the program with an example like it"));
}

}  // namespace

absl::Status CheckBatchIsDynamic(const Program& program, int64_t microbatch) {
  const auto& [file, model, runnable, counter, exact] = program.impl();
  for (const Input& input : model->inputs) {
    if (input.sizes.empty() || input.sizes[0].symbol.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          file, ": the input '", input.name, "' has ",
          input.sizes.empty() ? "no batch dimension"
                              : absl::StrCat("a fixed batch size of ", input.sizes[0].least),
          ". Export with an example of 2 or more samples, and with dynamic_shapes={'", input.name,
          "': {0: torch.export.Dim.DYNAMIC}, ...} for every input"));
    }
    if (input.sizes[0].least > 1 || input.sizes[0].most < microbatch) {
      return absl::InvalidArgumentError(absl::StrCat(
          file, ": the input '", input.name,
          "' limits its batch size, but microbatches have from 1 to ", microbatch,
          " samples. Export it with a Dim that has no min, and a max of at least that"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Samples> Samples::Open(const Program& program, const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const Value root, serialization::Open(path));
  std::map<std::string, LazyTensor> found;
  for (const auto& named : Flatten(root)) found.emplace(named.name, named.tensor);
  const Model& model = *program.impl().read;
  Samples samples(program);
  samples.file_ = Value::Dict();
  std::map<std::string, int64_t> symbols;
  const absl::Status status = base::Catching([&]() -> absl::Status {
    for (const std::string& name : program.inputs()) {
      // The exporter writes the names of `forward`'s arguments in lower case.
      const auto alike = [&](const auto& it) { return absl::EqualsIgnoreCase(it.first, name); };
      if (std::ranges::count_if(found, alike) == 1)
        found.emplace(name, std::ranges::find_if(found, alike)->second);
      if (!found.contains(name)) {
        std::vector<std::string> names;
        for (const auto& [other, tensor] : found) {
          if (names.size() < 20) names.push_back(other);
        }
        return absl::NotFoundError(absl::StrCat("it has no tensor '", name, "', only [",
                                                absl::StrJoin(names, ", "), "]. Save a dict with [",
                                                absl::StrJoin(program.inputs(), ", "),
                                                "], by safetensors.torch.save_file or torch.save"));
      }
      const auto input = std::ranges::find(model.inputs, name, &Input::name);
      if (input != model.inputs.end()) {
        ABSL_RETURN_IF_ERROR(CheckFits(model, *input, found.at(name), symbols));
      }
      samples.file_.Set(name, found.at(name));
      ABSL_ASSIGN_OR_RETURN(const at::Tensor tensor, found.at(name).Materialize({.mmap = true}));
      samples.tensors_[name] = tensor.detach();
    }
    TORCH_CHECK(loop::internal::CountSamples(samples.tensors_) > 0, "it has no samples");
    return absl::OkStatus();
  });
  ABSL_RETURN_IF_ERROR(base::Within(path.string(), status));
  return samples;
}

Samples Samples::TakeLast(int64_t count) {
  Samples last = *this;
  const int64_t rest = size() - count;
  for (auto& [name, tensor] : tensors_) {
    last.tensors_[name] = tensor.slice(0, rest);
    tensor = tensor.slice(0, 0, rest);
  }
  return last;
}

absl::StatusOr<std::string> Samples::Describe() const {
  std::string text = absl::StrCat(size(), " samples with checksums");
  for (const auto& [name, value] : file_.entries()) {
    ABSL_ASSIGN_OR_RETURN(const uint32_t crc, value.tensor().Crc32());
    absl::StrAppendFormat(&text, " %08x", crc);
  }
  return text;
}

Inputs Samples::Converted(Inputs tensors) const {
  const Model& model = *program_.impl().read;
  for (const Input& input : model.inputs) {
    tensors[input.name] = tensors[input.name].to(model.graph.slots[input.slot].dtype);
  }
  return tensors;
}

loop::Data Samples::Rows(Inputs tensors, std::optional<uint64_t> shuffle_seed) const {
  loop::Data data = loop::TensorData(std::move(tensors), shuffle_seed);
  data.batches = [*this, rows = std::move(data.batches)](int64_t step, int64_t begin, int64_t end) {
    return Converted(rows(step, begin, end));
  };
  return data;
}

loop::Data Samples::ForTraining(std::optional<uint64_t> shuffle_seed,
                                std::function<std::pair<int64_t, int64_t>()> batch_of) const {
  loop::Data data = Rows(tensors_, shuffle_seed);
  if (program_.impl().counter == nullptr) return data;
  struct Cached {
    std::pair<int64_t, int64_t> range;
    Inputs batch;
  };
  data.batches = [program = program_, rows = std::move(data.batches),
                  batch_of = std::move(batch_of),
                  cached = std::make_shared<Cached>()](int64_t step, int64_t begin, int64_t end) {
    if (const auto range = batch_of(); range != cached->range) {
      absl::StatusOr<Inputs> batch = program.WithCounts(rows(step, range.first, range.second));
      TORCH_CHECK(batch.ok(), batch.status().message());
      *cached = {range, *std::move(batch)};
    }
    Inputs microbatch;
    for (const auto& [name, all] : cached->batch) {
      microbatch[name] = all.narrow(0, begin - cached->range.first, end - begin).clone();
    }
    return microbatch;
  };
  return data;
}

absl::StatusOr<loop::Data> Samples::ForValidation() const {
  if (size() == 0) return loop::Data();
  if (program_.impl().counter == nullptr) return Rows(tensors_, std::nullopt);
  ABSL_ASSIGN_OR_RETURN(Inputs counted, program_.WithCounts(Converted(tensors_)));
  return Rows(std::move(counted), std::nullopt);
}

}  // namespace baton::exported::internal
