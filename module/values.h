// The tensors that pass from layer to layer.
//
//   module::Values values = {.positional = {tokens}, .named = {{"mask", mask}}};
//   values = stack.Forward(std::move(values));
#ifndef BATON_MODULE_VALUES_H_
#define BATON_MODULE_VALUES_H_

#include <ATen/core/Tensor.h>
#include <torch/ordered_dict.h>

#include <map>
#include <string>
#include <vector>

namespace baton::module {

// The type of `torch::nn::Module::named_parameters()`.
using NamedTensors = torch::OrderedDict<std::string, at::Tensor>;

struct Values {
  // The main values. A layer takes as many from the front as its `forward` accepts, and its outputs
  // replace them. The rest pass on to the next layer.
  std::vector<at::Tensor> positional;
  // Side values, such as a mask or a skip connection, for the layers that ask for them by name.
  std::map<std::string, at::Tensor> named;
};

// A layer that writes this name adds a scalar to the loss: writes are summed, not replaced. A layer
// that also reads it gets the sum so far, and must write the new sum.
inline constexpr char kAuxiliaryLoss[] = "auxiliary_loss";

}  // namespace baton::module

#endif  // BATON_MODULE_VALUES_H_
