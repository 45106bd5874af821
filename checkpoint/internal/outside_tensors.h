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

// One that is only read must stay unchanged. One that is written is copied before the first write.
// Both go by storage, so that views count.
class OutsideTensors {
 public:
  // During the first pass.
  void ReadInput(const at::Tensor& tensor);
  void Read(const at::Tensor& tensor);
  void BeforeOp(const OpCall& call);
  void AfterOp(const OpCall& call);
  // Ends the first pass, and returns the copies that are held.
  std::vector<at::Tensor> Finish();

  bool IsWritten(const at::Tensor& tensor) const;
  // The shape of a tensor that was only read, and has been changed in place since.
  std::optional<c10::IntArrayRef> FindChanged() const;

  // The shape of a tensor, other than an input, that has begun or ceased to require a gradient.
  // Ops would save other tensors for it.
  std::optional<c10::IntArrayRef> FindToggled() const;

  // Calls `fn` with the written tensors as the first pass found them, and then undoes that and all
  // that `fn` wrote to them, also if it throws.
  void AsTheyWere(absl::FunctionRef<void()> fn);

 private:
  struct Use {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    // The first tensor seen on the storage, and whether it required a gradient, unless an input.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> first;
    std::optional<bool> requires_grad;
    c10::DimVector shape;
    std::vector<VersionWatch> versions;
    at::Tensor before;  // Its bytes, if it was written.
  };

  // Null for a tensor that the function made.
  Use* Note(const at::Tensor& tensor);

  std::unordered_set<const c10::StorageImpl*> made_;
  std::unordered_map<const c10::StorageImpl*, Use> uses_;
};

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_OUTSIDE_TENSORS_H_
