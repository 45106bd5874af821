// The tensors that a function uses and did not make: inputs, parameters, buffers and captures. To
// run again with the same result, it has to find them as they were.
#ifndef BATON_CHECKPOINT_INTERNAL_OUTSIDE_TENSORS_H_
#define BATON_CHECKPOINT_INTERNAL_OUTSIDE_TENSORS_H_

#include <ATen/core/Tensor.h>

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/checkpoint/internal/interceptor.h"
#include "baton/checkpoint/internal/saver.h"

namespace baton::checkpoint::internal {

// Tracks those tensors. A tensor that the function only reads must stay unchanged. A tensor that it
// writes is copied before the first write. Both are tracked by storage, so that views count.
class OutsideTensors {
 public:
  // The first pass calls these four, to note each tensor that it uses.
  void ReadInput(const at::Tensor& tensor);
  void Read(const at::Tensor& tensor);
  void BeforeOp(const OpCall& call);
  void AfterOp(const OpCall& call);
  // Ends the first pass, and returns the copies that are held.
  std::vector<at::Tensor> Finish();

  bool IsWritten(const at::Tensor& tensor) const;
  // Returns the shape of a tensor that was only read, and has been changed in place since, if any.
  std::optional<c10::IntArrayRef> FindChanged() const;

  // Returns the shape of a tensor, other than an input, whose `requires_grad` has changed, if any.
  // Ops would save different tensors for it the second time.
  std::optional<c10::IntArrayRef> FindToggled() const;

  // Restores the written tensors to what the first pass found, and calls `fn`. Afterwards, even if
  // `fn` throws, gives them back the values that they had before this call.
  void AsTheyWere(absl::FunctionRef<void()> fn);

 private:
  struct Use {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    // The first tensor seen on the storage, and whether it required a gradient, unless an input.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> first;
    std::optional<bool> requires_grad;
    c10::DimVector shape;
    std::vector<VersionWatch> versions;
    at::Tensor before;  // A copy of the storage before the first write, if there was one.
  };

  // Records a use of `tensor`. Returns null for a tensor that the function made.
  Use* Note(const at::Tensor& tensor);

  std::unordered_set<const c10::StorageImpl*> made_;
  std::unordered_map<const c10::StorageImpl*, Use> uses_;
};

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_OUTSIDE_TENSORS_H_
