// Cutting a whole `nn` module down to one peer's share, for tensor parallelism.
#ifndef BATON_NN_INTERNAL_CUT_H_
#define BATON_NN_INTERNAL_CUT_H_

#include <torch/nn/module.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "baton/module/internal/tensor_split.h"

namespace baton::nn::internal {

// How one module is split. The peers share `units`: key/value heads, hidden features or tokens.
struct Cut {
  int64_t units = 0;
  // The sizes of the consecutive parts of the split dimension, each of which holds all the units. A
  // fused projection has three: the queries, the keys and the values.
  std::vector<int64_t> sections;
  // For a `Linear`: true if its input is split (row-parallel), false if its output is.
  bool splits_input = false;
};

// The cuts of one layer, keyed by the name of a `Linear`, `Attention`, `Embedding` or `Head` within
// the layer's module. That module itself has the empty name.
using Cuts = std::map<std::string, Cut>;

// Applies `cuts` to a layer's module, and frees what other peers hold.
module::internal::TensorSlices ApplyCuts(const Cuts& cuts, torch::nn::Module& layer,
                                         const module::internal::TensorPeers& peers);

}  // namespace baton::nn::internal

#endif  // BATON_NN_INTERNAL_CUT_H_
