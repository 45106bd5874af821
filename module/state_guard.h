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

// A module that also derives from this is exempt, with its children, from every guard.
struct ExemptFromStateGuard {};

bool IsBatchNorm(const torch::nn::Module& module);

struct StateGuardOptions {
  // Paths of modules, parameters or buffers to leave alone, with everything below them.
  std::vector<std::string> exempt;
  // Modules for which this holds are left alone too. May be null.
  std::function<bool(const torch::nn::Module&)> exempt_if = IsBatchNorm;
  // Whether `exempt_if` covers only buffers, such as running statistics. Default: parameters too.
  bool exempt_only_buffers = false;
};

// Catches a tensor that was removed, registered anew, moved to other memory (`set_data`, `set_`,
// `to`), or given another shape or type.
//
// `member = other` changes nothing that is registered: the module only lets go of the tensor. The
// guard sees that if nothing outside the model holds the tensor, as is usual for a buffer. It does
// not while an optimizer, a graph or a variable does.
class StateGuard {
 public:
  // Takes the snapshot. The model must outlive the guard.
  explicit StateGuard(const torch::nn::Module& module, const StateGuardOptions& options = {});
  explicit StateGuard(const Stack& stack, const StateGuardOptions& options = {});

  // FailedPrecondition names the tensors that differ from the snapshot, and says what to do.
  absl::Status Check() const;

 private:
  struct Snapshot {
    StateEntry entry;
    // Weak, but it keeps a later storage from taking this one's identity.
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage;
    const void* address;
    c10::Device device;
    caffe2::TypeMeta dtype;
    std::vector<int64_t> sizes;
    // The handles that modules have registered and that Baton keeps, if there were others too.
    std::optional<size_t> known_handles;
  };

  void TakeSnapshots(const StateGuardOptions& options, const Stack* stack);
  static std::string Difference(const Snapshot& before, const at::Tensor& now);

  ModelView model_;
  std::vector<Snapshot> snapshots_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_STATE_GUARD_H_
