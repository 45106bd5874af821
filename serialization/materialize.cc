// Reads every tensor of a tree: `Materialize` and `MaterializeTensors` of open.h.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "baton/serialization/internal/parallel.h"
#include "baton/serialization/internal/tensor_reader.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/open.h"

namespace baton::serialization {
namespace {

// A storage of at least this size is read alone, on all the threads.
constexpr int64_t kLargeBytes = int64_t{32} << 20;

// Positions of the tensors that one read serves.
using Group = std::vector<size_t>;

std::vector<Group> GroupByStorage(const std::vector<LazyTensor>& tensors) {
  std::vector<Group> groups;
  absl::flat_hash_map<std::pair<const void*, at::ScalarType>, size_t> positions;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const void* storage = tensors[i].storage_id();
    const auto [position, fresh] = positions.try_emplace(
        {storage != nullptr ? storage : &tensors[i].spec(), tensors[i].dtype()}, groups.size());
    if (fresh) groups.emplace_back();
    groups[position->second].push_back(i);
  }
  return groups;
}

absl::Status ReadGroup(const std::vector<LazyTensor>& tensors, const Group& group,
                       const ReadOptions& options, int threads, std::vector<at::Tensor>& out) {
  const LazyTensor& first = tensors[group[0]];
  const at::ScalarType dtype =
      c10::isFloatingType(first.dtype()) ? options.dtype.value_or(first.dtype()) : first.dtype();
  // A lone view keeps its strides and offset too, so its whole storage is read.
  const bool views = first.storage_id() != nullptr;
  at::Tensor read;
  if (first.has_data()) {
    ABSL_ASSIGN_OR_RETURN(read,
                          internal::ReadTensor((views ? first.Storage() : first).spec(),
                                               {dtype, options.device, options.mmap, threads}));
  } else {
    read = at::empty(first.shape(), at::TensorOptions(dtype).device(at::kMeta));
  }
  for (const size_t i : group) {
    const internal::TensorSpec& spec = tensors[i].spec();
    out[i] = internal::WithSavedFlags(
        spec, views ? read.as_strided(spec.shape, spec.strides, spec.offset).detach() : read);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<at::Tensor>> ReadAllTensors(const std::vector<LazyTensor>& tensors,
                                                       const ReadOptions& options) {
  std::vector<Group> groups = GroupByStorage(tensors);
  const auto small = std::ranges::stable_partition(groups, [&](const Group& group) {
    const auto* stored = std::get_if<internal::Stored>(&tensors[group[0]].spec().data);
    return stored != nullptr && stored->source->size() >= kLargeBytes &&
           !stored->source->sequential();
  });
  std::vector<at::Tensor> out(tensors.size());
  const int threads = at::get_num_threads();
  ABSL_RETURN_IF_ERROR(internal::ParallelFor(small.begin() - groups.begin(), 1, [&](int64_t i) {
    return ReadGroup(tensors, groups[i], options, threads, out);
  }));
  // Other threads would use another current device and stream than the caller's.
  ABSL_RETURN_IF_ERROR(internal::ParallelFor(
      std::ssize(small), options.device.is_cpu() ? threads : 1,
      [&](int64_t i) { return ReadGroup(tensors, small[i], options, 1, out); }));
  return out;
}

std::vector<LazyTensor> TensorsOf(const Value& root) {
  std::vector<LazyTensor> tensors;
  for (FlatTensor& named : Flatten(root)) tensors.push_back(std::move(named.tensor));
  return tensors;
}

}  // namespace

absl::StatusOr<std::vector<at::Tensor>> MaterializeTensors(const Value& root,
                                                           const ReadOptions& options) {
  return ReadAllTensors(TensorsOf(root), options);
}

absl::StatusOr<Value> Materialize(const Value& root, const ReadOptions& options) {
  const std::vector<LazyTensor> lazy = TensorsOf(root);
  ABSL_ASSIGN_OR_RETURN(const std::vector<at::Tensor> tensors, ReadAllTensors(lazy, options));
  absl::flat_hash_map<const internal::TensorSpec*, Value> replacements;
  for (size_t i = 0; i < lazy.size(); ++i) {
    auto spec = std::make_shared<internal::TensorSpec>(LazyTensor(tensors[i]).spec());
    spec->is_parameter = lazy[i].is_parameter();
    spec->is_numpy = lazy[i].is_numpy();
    spec->instance = lazy[i].spec().instance;
    replacements.try_emplace(&lazy[i].spec(), LazyTensor(std::move(spec)));
  }
  return root.MapTensors([&](const LazyTensor& tensor) { return replacements.at(&tensor.spec()); });
}

}  // namespace baton::serialization
