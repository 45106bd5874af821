// Finding and visiting a model's parameters and buffers, by dotted path.
//
//   ABSL_ASSIGN_OR_RETURN(const auto found, module::FindParameter(*model, "h.0.attention.weight"));
//   module::VisitState(stack, [](const module::StateEntry& entry) { Print(entry.path); });
#ifndef BATON_MODULE_STATE_H_
#define BATON_MODULE_STATE_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn
namespace torch::optim {
class Optimizer;
}  // namespace torch::optim

namespace baton::module {

class Stack;

// A view of a module, or of the modules of a stack. It owns no module, so they must outlive it.
class ModelView {
 public:
  ModelView(const torch::nn::Module& module);  // NOLINT(google-explicit-constructor)
  ModelView(const Stack& stack);               // NOLINT(google-explicit-constructor)

  // The outermost modules, with their paths.
  const auto& roots() const { return roots_; }

  // For a stack, every name of each tied parameter, with the tensor that an optimizer is given.
  const auto& tied() const { return tied_; }

 private:
  std::vector<std::pair<std::string, at::Tensor>> tied_;
  std::vector<std::pair<std::string, const torch::nn::Module*>> roots_;
};

// One parameter or buffer of a model.
struct StateEntry {
  std::string path;  // From the top of the model.
  std::string name;  // Its name within `owner`.
  at::Tensor tensor;
  const torch::nn::Module* owner = nullptr;  // The module that registered it; never a wrapper.
  bool is_buffer = false;
};

// Visits a module's parameters, then its buffers, then its children. A tensor with several paths,
// as a tied one has, is visited under each.
void VisitState(const ModelView& model, absl::FunctionRef<void(const StateEntry&)> visit);

// Return the parameter or the buffer at `path`. Errors: InvalidArgument if the path is a buffer's
// where a parameter was asked for, or the reverse; otherwise NotFound, which suggests the nearest
// path.
absl::StatusOr<StateEntry> FindParameter(const ModelView& model, std::string_view path);
absl::StatusOr<StateEntry> FindBuffer(const ModelView& model, std::string_view path);

// Maps the path of each parameter that `optimizer` updates to its group's index in
// `param_groups()`.
std::map<std::string, size_t> OptimizerGroups(const ModelView& model,
                                              const torch::optim::Optimizer& optimizer);

}  // namespace baton::module

#endif  // BATON_MODULE_STATE_H_
