// A job's data: a function of position, so that every layout and every resume sees the same
// samples.
//
//   const loop::Data training = loop::TensorData({{"input", x}, {"target", y}},
//   /*shuffle_seed=*/7);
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

using Batch = std::map<std::string, at::Tensor>;

// One microbatch of `step`: the samples from `begin` up to `end`. Steps count from 1, and samples
// from 0 over the whole run. Every rank of a pipeline asks, and must get the same. LibTorch's
// generators are seeded for each call, so it may draw from them. May throw.
using Batches = std::function<Batch(int64_t step, int64_t begin, int64_t end)>;

// Batches that repeat after `size` samples: an epoch of training, or all that is evaluated.
struct Data {
  Batches batches;
  // Default: 0, for training data that has no epochs.
  int64_t size = 0;
};

// The rows of `tensors`, epoch after epoch. With a seed, each epoch has a new order. Throws unless
// they all have the same first dimension.
Data TensorData(Batch tensors, std::optional<uint64_t> shuffle_seed = std::nullopt);

// The examples of a LibTorch dataset of known size, stacked as "input" and "target", pass after
// pass. With a seed, each pass has a new order.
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

// `DatasetBatches`, with the dataset's size.
template <typename Dataset>
Data DatasetData(Dataset dataset, std::optional<uint64_t> shuffle_seed = std::nullopt) {
  const auto size = static_cast<int64_t>(dataset.size().value_or(0));
  return {DatasetBatches(std::move(dataset), shuffle_seed), size};
}

namespace internal {

// Throws unless the tensors all have the same first dimension.
int64_t CountSamples(const Batch& batch);

}  // namespace internal
}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_DATA_H_
