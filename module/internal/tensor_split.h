// How a layer list is split over the ranks that share each layer (tensor parallelism).
#ifndef BATON_MODULE_INTERNAL_TENSOR_SPLIT_H_
#define BATON_MODULE_INTERNAL_TENSOR_SPLIT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace baton::module::internal {

// The ranks that share each layer, as one of them sees them. `sum` and `gather` both block, take
// contiguous tensors, give every peer the same bits, and throw if a peer fails.
struct TensorPeers {
  int rank = 0;
  int size = 1;
  // Replaces `tensor` by its sum over the peers.
  std::function<void(const at::Tensor& tensor)> sum;
  // Row r of `all` receives peer r's `own`.
  std::function<void(const at::Tensor& all, const at::Tensor& own)> gather;
};

// What one peer holds of a parameter. A parameter with no such record is whole, and its gradient is
// already the same on all peers.
struct TensorSlice {
  struct Range {
    int64_t begin = 0;
    int64_t size = 0;
  };
  std::vector<int64_t> whole_shape;
  // The parameter is these ranges of dimension `dim` of the whole one, one after the other. None is
  // empty, and those of all peers tile the dimension. With no ranges the parameter is whole, but
  // its gradient is partial, and must be summed over the peers.
  int64_t dim = 0;
  std::vector<Range> ranges;
};

// The slices of a layer's module, keyed by each parameter's name in `named_parameters()`.
using TensorSlices = std::map<std::string, TensorSlice>;

struct TensorSplit {
  // The largest number of peers. Every count from 1 to this works.
  int most = 1;
  // Why more peers do not work, as a clause for an error: "the model has 3 key/value heads".
  std::string limit;
  // Cuts a whole module, which the layer's factory has just made, down to this peer's share, by
  // `set_data` on its parameters. It draws no random numbers and calls no collective. The module
  // keeps a copy of `peers`.
  std::function<TensorSlices(const std::string& layer, torch::nn::Module& module,
                             const TensorPeers& peers)>
      split;
};

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_TENSOR_SPLIT_H_
