// A stack holds and runs the modules built from a layer list: all of them, or those of one rank.
//
//   ABSL_ASSIGN_OR_RETURN(auto stack, module::Stack::Create(layers, {.seed = 7}));
//   at::Tensor logits = stack.Forward({.positional = {tokens}}).positional[0];
#ifndef BATON_MODULE_STACK_H_
#define BATON_MODULE_STACK_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/module/hooks.h"
#include "baton/module/layers.h"
#include "baton/module/values.h"

namespace baton::module {

struct StackOptions {
  // A layer's initial weights depend only on this seed and on the layer's name. Building reseeds
  // LibTorch's default generator.
  uint64_t seed = 0;
  // Layers are made on the CPU and then moved, so their weights are the same on every device.
  c10::Device device = c10::kCPU;
  // The indices of the layers to build. Default: all.
  std::optional<std::vector<int>> only;
};

namespace internal {

// How a stack's parameters are divided among ranks as it is built.
struct Division {
  TensorPeers peers = {};
  // May replace a parameter by a part of it. `handles` are the tensors that stand for the
  // parameter, its own first. `cut` is called before the next layer is made, except that tied
  // parameters wait until after the last layer.
  std::function<void(const std::string& name, const std::vector<at::Tensor>& handles)> cut = {};
};

// Fails unless `peers` ranks can share each of the layers.
absl::Status CheckTensorSplit(const Layers& layers, int peers);

}  // namespace internal

// Keeps its own copy of the layer list. Copies of a stack share its modules and hooks.
class Stack {
 public:
  // Calls the layers' factories, moves the modules to the device, and ties their parameters.
  // Errors:
  // - InvalidArgument if `layers` fails `Validate`, tied parameters differ in shape or type, or two
  //   layers share a parameter without a `Tie`.
  // - OutOfRange if `options.only` has a layer that does not exist.
  // - NotFound if a tie names a parameter that its layer lacks.
  // - Internal, naming the layer, if a factory throws or returns null (ResourceExhausted for
  //   `std::bad_alloc`).
  static absl::StatusOr<Stack> Create(const Layers& layers, const StackOptions& options = {});

  // Runs every built layer in order. With a `seed`, a layer's random draws depend only on it and on
  // the layer's name: LibTorch's default generators are reseeded, and not restored. Throws a
  // `std::runtime_error` that names the layer if a value is missing or the layer fails, and
  // `c10::Error` if a tie was broken by converting, freezing or hooking just one of its names.
  Values Forward(Values values, std::optional<uint64_t> seed = std::nullopt) const;

  // Runs one layer, and the functions that stay with it, as `Forward` does. Also throws
  // `c10::Error` if the layer was not built.
  Values ForwardLayer(int layer, Values values, std::optional<uint64_t> seed = std::nullopt) const;

  // The layers' hooks. A hook sees all the values that go into a layer or come out of it, including
  // those that only pass by. Functions have no hooks. A hook on a layer that another rank holds
  // never runs here.
  Hooks& hooks() const { return hooks_; }

  // Puts every module in training or evaluation mode.
  void Train(bool on = true);

  // The built layers' tensors by full name, in layer order. A tied parameter appears once, under
  // its first name.
  const NamedTensors& parameters() const { return parameters_; }
  const NamedTensors& buffers() const { return buffers_; }

  // Returns the module of `layer`, or null if the layer was not built.
  std::shared_ptr<torch::nn::Module> module(int layer) const;

  const Layers& layers() const { return layers_; }
  c10::Device device() const { return device_; }

  // Like `Create`, but divides the parameters among ranks. This function and the next two are for
  // Baton's pipeline, and no part of the API.
  static absl::StatusOr<Stack> CreateDivided(const Layers& layers, const StackOptions& options,
                                             const internal::Division& division);
  // Whether the tensor ranks hold different slices of the parameter.
  bool IsSliced(const std::string& name) const { return sliced_.contains(name); }
  // Whether the parameter is whole, but each tensor rank computes only a term of its gradient.
  bool HasPartialGradient(const std::string& name) const { return partial_.contains(name); }

 private:
  Stack(Layers layers, c10::Device device);

  absl::StatusOr<internal::ErasedModule> Make(int layer, uint64_t seed);
  void Split(int layer, torch::nn::Module& module);
  absl::Status CutUntied(int layer, uint64_t seed, const internal::Division& division);
  void CutTied(const internal::Division& division) const;
  // Adds the layer's tensors to `parameters_` and `buffers_`. `names` has the name of each
  // parameter that is registered so far.
  absl::Status Register(int layer, uint64_t seed,
                        std::unordered_map<const void*, std::string>& names);
  absl::Status TieParameter(const std::vector<std::string>& tie, const std::string& name,
                            const at::Tensor& parameter, uint64_t seed);
  // The layer's module, which is made anew if it was not built.
  absl::StatusOr<std::shared_ptr<torch::nn::Module>> FindOrMake(int layer, uint64_t seed);
  absl::Status ShareHooks(uint64_t seed);
  void FollowTies() const;

  // A module's own handle to a tied parameter, which stands in `parameters_` under `name`.
  struct Handle {
    std::string name;
    at::Tensor tensor;
    bool trains;  // The `requires_grad` that the handle and the parameter last agreed on.
    bool hooked;  // Whether the layer's factory put a hook on the handle.
  };

  Layers layers_;
  c10::Device device_;
  internal::TensorPeers peers_;
  std::set<std::string> sliced_;
  std::set<std::string> partial_;
  mutable Hooks hooks_;
  std::map<int, internal::ErasedModule> modules_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  mutable std::vector<Handle> tied_;
  // What tied parameters need but do not own: the autograd accumulator that their handles share,
  // and the layers of other ranks whose hooks they run.
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_STACK_H_
