// Functions that run before, after or around the forward pass of a layer.
//
//   const module::HookHandle handle =
//       stack.hooks().After([](const std::string& layer, module::Values& values) {
//         std::cerr << layer << " " << values.positional[0].norm().item<float>() << "\n";
//       });
//
// A `Stack` has hooks, and hooked.h gives them to a `Sequential` or any other module. They run
// again when a layer is recomputed, which `IsRecomputing` tells them.
#ifndef BATON_MODULE_HOOKS_H_
#define BATON_MODULE_HOOKS_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/module/values.h"

namespace baton::module {

// Sees a layer's inputs or its outputs, and may replace them.
using Hook = std::function<void(const std::string& layer, Values& values)>;

// Wraps a layer's call, for example to hold a guard or to catch. It must call `run` exactly once,
// which runs the layer, its `Before` and `After` hooks, and any `Around` hooks added later.
using AroundHook = std::function<void(const std::string& layer, absl::FunctionRef<void()> run)>;

// Removes a hook when it is destroyed. It may outlive the model.
class [[nodiscard]] HookHandle {
 public:
  HookHandle() = default;
  HookHandle(HookHandle&& other) noexcept : remove_(std::exchange(other.remove_, nullptr)) {}
  HookHandle& operator=(HookHandle&& other) noexcept;
  ~HookHandle() { Remove(); }

  // Removes the hook now. A layer that is already running keeps it until it returns.
  void Remove();

  // Leaves the hook in place for as long as the model lives.
  void Release() { remove_ = nullptr; }

 private:
  friend class Hooks;
  std::function<void()> remove_;
};

// The hooks of a model's layers. They run in the order in which they were added. Copies share one
// list. Thread-safe.
class Hooks {
 public:
  // `layers` are the names that hooks can be put on.
  explicit Hooks(const std::vector<std::string>& layers);

  // These add a hook to every layer. They throw `std::invalid_argument` if `hook` is null.
  HookHandle Before(Hook hook);
  HookHandle After(Hook hook);
  HookHandle Around(AroundHook hook);

  // These add a hook to one layer. They also throw `std::invalid_argument` if no layer has that
  // name.
  HookHandle Before(const std::string& layer, Hook hook);
  HookHandle After(const std::string& layer, Hook hook);
  HookHandle Around(const std::string& layer, AroundHook hook);

  bool empty() const;

  // Runs `forward`, which replaces `values`, with the hooks of `layer` around it. This is for the
  // code that calls the layers, and `layer` must be a name that the constructor was given. Throws
  // `std::logic_error` if an `AroundHook` does not call `run` exactly once.
  void Run(const std::string& layer, Values& values, absl::FunctionRef<void()> forward) const;

 private:
  struct Entry;
  struct State;

  // A null `layer` stands for every layer.
  HookHandle Add(const std::string* layer, Entry entry);

  std::shared_ptr<State> state_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_HOOKS_H_
