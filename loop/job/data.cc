#include "baton/loop/job/data.h"

#include <ATen/ops/tensor.h>

namespace baton::loop {
namespace internal {

int64_t CountSamples(const Batch& batch) {
  TORCH_CHECK(!batch.empty(), "there are no tensors");
  const auto& [first_name, first] = *batch.begin();
  for (const auto& [name, tensor] : batch) {
    TORCH_CHECK(tensor.defined() && tensor.dim() > 0, "'", name,
                "' must have its samples along a first dimension");
    TORCH_CHECK(tensor.size(0) == first.size(0), "'", first_name, "' has ", first.size(0),
                " samples, but '", name, "' has ", tensor.size(0));
  }
  return first.size(0);
}

}  // namespace internal

Data TensorData(Batch tensors, std::optional<uint64_t> shuffle_seed) {
  const int64_t size = internal::CountSamples(tensors);
  auto batches = [tensors = std::move(tensors), size, shuffle_seed](int64_t /*step*/, int64_t begin,
                                                                    int64_t end) {
    TORCH_CHECK(size > 0, "the tensors have no samples");
    std::vector<int64_t> rows;
    for (int64_t at = begin; at < end; ++at) {
      rows.push_back(shuffle_seed ? Shuffled(at, size, *shuffle_seed) : at % size);
    }
    const at::Tensor index = at::tensor(rows);
    Batch batch;
    for (const auto& [name, tensor] : tensors) {
      batch[name] = tensor.index_select(0, index.to(tensor.device()));
    }
    return batch;
  };
  return {std::move(batches), size};
}

}  // namespace baton::loop
