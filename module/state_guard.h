// Finding parameters and buffers that a forward pass has replaced instead of updated. Flat
// gradient buffers, optimizers and checkpoints would go on using the old ones.
//
//   const module::StateGuard guard(stack);
//   stack.Forward(values);
//   return guard.Check();
#ifndef BATON_MODULE_STATE_GUARD_H_
#define BATON_MODULE_STATE_GUARD_H_

#include <c10/core/StorageImpl.h>
#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "baton/module/state.h"

namespace baton::module {

// A module that also derives from this tag is exempt, with its children, from every `StateGuard`.
struct ExemptFromStateGuard {};

// Whether `module` is a `BatchNorm1d`, `BatchNorm2d` or `BatchNorm3d`.
bool IsBatchNorm(const torch::nn::Module& module);

struct StateGuardOptions {
  // Paths of modules, parameters or buffers to leave alone, with everything below them.
  std::vector<std::string> exempt;
  // Modules for which this returns true are left alone too, with their children. May be null.
  std::function<bool(const torch::nn::Module&)> exempt_if = IsBatchNorm;
  // Whether `exempt_if` covers only buffers, such as running statistics. Default: parameters too.
  bool exempt_only_buffers = false;
};

// Catches a tensor that was removed, registered anew, moved to other memory (`set_data`, `set_`,
// `to`), or given another shape or type.
//
// Assigning to a module's member, as in `member = other`, changes nothing that is registered: the
// module only lets go of the tensor. The guard detects that if nothing outside the model holds the
// tensor, as is usual for a buffer, but not while an optimizer, a graph or a variable holds it.
class StateGuard {
 public:
  // Takes a snapshot of the model's parameters and buffers. The model must outlive the guard.
  explicit StateGuard(const torch::nn::Module& module, const StateGuardOptions& options = {});
  explicit StateGuard(const Stack& stack, const StateGuardOptions& options = {});

  // Compares the model with the snapshot. Returns FailedPrecondition if any tensors differ, with
  // their names and what to do.
  absl::Status Check() const;

 private:
  struct Snapshot {
    StateEntry entry;
    // A weak reference, which still keeps a later storage from reusing this one's address.
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage;
    const void* address;
    c10::Device device;
    caffe2::TypeMeta dtype;
    std::vector<int64_t> sizes;
    // How many references to the tensor are registered in modules or kept by Baton. Set only if
    // there were others too: if the count later falls to this, the module's member has let go of
    // it.
    std::optional<size_t> known_handles;
  };

  void TakeSnapshots(const StateGuardOptions& options, const Stack* stack);
  static std::string Difference(const Snapshot& before, const at::Tensor& now);

  ModelView model_;
  std::vector<Snapshot> snapshots_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_STATE_GUARD_H_
