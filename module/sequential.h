// An existing `torch::nn::Sequential` as a layer list.
//
//   torch::manual_seed(7);  // Every rank must make the same weights.
//   torch::nn::Sequential model(torch::nn::Linear(4, 8), torch::nn::ReLU());
//   module::Layers layers = module::FromSequential(model);
#ifndef BATON_MODULE_SEQUENTIAL_H_
#define BATON_MODULE_SEQUENTIAL_H_

#include <torch/nn/modules/container/sequential.h>

#include "baton/module/layers.h"

namespace baton::module {

// Returns a layer for each module, under its name in `sequential`, so parameter names stay as they
// are. Parameters that modules share are tied. Throws `c10::Error` if a child was not added with
// `push_back`.
//
// A stack uses these very modules: it starts from their weights, whatever its seed, and trains
// them. So every rank holds the whole model, must give it the same weights, and updates only its
// own layers of it. A stack that is built while `IsProfiling` gets clones, where modules allow it.
Layers FromSequential(const torch::nn::Sequential& sequential);

}  // namespace baton::module

#endif  // BATON_MODULE_SEQUENTIAL_H_
