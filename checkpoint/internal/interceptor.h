// Seeing and replacing the ops that a thread runs, below autograd: saved-tensor hooks can neither
// skip an op nor tell what it writes.
#ifndef BATON_CHECKPOINT_INTERNAL_INTERCEPTOR_H_
#define BATON_CHECKPOINT_INTERNAL_INTERCEPTOR_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <vector>

#include "absl/functional/function_ref.h"

namespace baton::checkpoint::internal {

// The dispatch key of interceptors. It is the only one between autograd and the back ends for which
// LibTorch registers nothing.
inline constexpr c10::DispatchKey kInterceptKey = c10::DispatchKey::Fake;

// One call of an op. Running it replaces the arguments at the top of `stack` with the results.
struct OpCall {
  const c10::FunctionSchema& schema;
  std::vector<c10::IValue>& stack;

  c10::ArrayRef<c10::IValue> arguments() const { return Top(schema.arguments().size()); }
  c10::ArrayRef<c10::IValue> results() const { return Top(schema.returns().size()); }
  // Whether the op writes to the argument at this index.
  bool Writes(size_t argument) const;

  c10::ArrayRef<c10::IValue> Top(size_t count) const {
    return c10::ArrayRef<c10::IValue>(stack).slice(stack.size() - count, count);
  }
};

// Visits the defined tensors in `values`, those in lists included.
void ForEachTensorIn(c10::ArrayRef<c10::IValue> values,
                     absl::FunctionRef<void(const at::Tensor&)> visit);

// Returns the tensor's storage, or null if it has none, as a sparse tensor does not.
inline c10::StorageImpl* StorageOf(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// While an interceptor lives, it is handed this thread's ops, but not the ops that those call in
// turn.
class Interceptor {
 public:
  // Unless `hides_outer` is set, the interceptors that already exist see the ops that this one
  // runs.
  explicit Interceptor(bool hides_outer);
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;
  virtual ~Interceptor();

  // Handles one op: either calls `run`, or puts the op's results on the stack itself.
  virtual void Intercept(const OpCall& call, absl::FunctionRef<void()> run) = 0;

  Interceptor* next() const { return hides_outer_ ? nullptr : outer_; }

 private:
  Interceptor* outer_;
  bool hides_outer_;
  bool was_included_;
  bool was_excluded_;
};

// While it lives, no interceptor sees this thread's ops.
class Unobserved {
 private:
  c10::impl::ExcludeDispatchKeyGuard guard_{kInterceptKey};
};

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_INTERCEPTOR_H_
