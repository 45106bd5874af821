// A job's data, as a function of the position in the run, so that every layout and every resume
// sees the same samples.
//
//   const loop::Data training =
//       loop::TensorData({{"input", x}, {"target", y}}, /*shuffle_seed=*/7);
#ifndef BATON_LOOP_JOB_DATA_H_
#define BATON_LOOP_JOB_DATA_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "baton/loop/job/shuffle.h"

namespace baton::loop {

// Named tensors, with the samples along their first dimension.
using Batch = std::map<std::string, at::Tensor>;

// Returns one microbatch of `step`: the samples in [begin, end). Steps count from 1, and samples
// from 0 over the whole run, so the function must wrap around at the end of an epoch. In an
// evaluation, the samples start at 0 each time, and `step` is the last step done, which may be 0.
//
// Every rank of a pipeline calls the function, and must get the same batch. LibTorch's generators
// are seeded for each call, so it may draw from them. It may throw.
using Batches = std::function<Batch(int64_t step, int64_t begin, int64_t end)>;

// Batches that repeat after `size` samples: one epoch of training, or a whole evaluation.
struct Data {
  Batches batches;
  // The number of samples. Default: 0, for training data that has no epochs.
  int64_t size = 0;
};

// Returns data that yields the rows of `tensors`, epoch after epoch. With a seed, each epoch has a
// new order. Throws unless there are tensors and they all have the same first dimension.
Data TensorData(Batch tensors, std::optional<uint64_t> shuffle_seed = std::nullopt);

// Returns batches of a LibTorch dataset's examples, stacked as "input" and "target", epoch after
// epoch. With a seed, each epoch has a new order. The returned function throws if the dataset is
// empty or does not know its size.
template <typename Dataset>
Batches DatasetBatches(Dataset dataset, std::optional<uint64_t> shuffle_seed = std::nullopt) {
  return [shared = std::make_shared<Dataset>(std::move(dataset)), shuffle_seed](
             int64_t /*step*/, int64_t begin, int64_t end) -> Batch {
    const auto size = static_cast<int64_t>(shared->size().value_or(0));
    TORCH_CHECK(size > 0, "the dataset is empty, or does not know its size");
    std::vector<size_t> indices;
    for (int64_t at = begin; at < end; ++at) {
      indices.push_back(shuffle_seed ? Shuffled(at, size, *shuffle_seed) : at % size);
    }
    auto examples = shared->get_batch(indices);
    if constexpr (requires { examples.target; }) {  // A transform has stacked them.
      return {{"input", examples.data}, {"target", examples.target}};
    } else {
      std::vector<at::Tensor> inputs;
      std::vector<at::Tensor> targets;
      for (const auto& example : examples) {
        inputs.push_back(example.data);
        targets.push_back(example.target);
      }
      return {{"input", at::stack(inputs)}, {"target", at::stack(targets)}};
    }
  };
}

// Returns `DatasetBatches` together with the dataset's size, so that the job knows its epochs.
template <typename Dataset>
Data DatasetData(Dataset dataset, std::optional<uint64_t> shuffle_seed = std::nullopt) {
  const auto size = static_cast<int64_t>(dataset.size().value_or(0));
  return {DatasetBatches(std::move(dataset), shuffle_seed), size};
}

namespace internal {

// Returns the first dimension of the tensors. Throws unless there are some, and all have the same.
int64_t CountSamples(const Batch& batch);

}  // namespace internal
}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_DATA_H_
