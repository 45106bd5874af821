// What passes from layer to layer.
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
  // A layer replaces as many leading ones as it accepts with its outputs, and the rest go on.
  std::vector<at::Tensor> positional;
  // Side values, such as a mask or a skip connection, for the layers that ask for them by name.
  std::map<std::string, at::Tensor> named;
};

// A layer that writes this name adds a scalar to the loss: writes are summed, not replaced.
inline constexpr char kAuxiliaryLoss[] = "auxiliary_loss";

}  // namespace baton::module

#endif  // BATON_MODULE_VALUES_H_
