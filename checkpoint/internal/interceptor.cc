#include "baton/checkpoint/internal/interceptor.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace baton::checkpoint::internal {
namespace {

thread_local Interceptor* innermost = nullptr;

void PassDown(Interceptor* interceptor, const OpCall& call, absl::FunctionRef<void()> kernel) {
  if (interceptor == nullptr) return kernel();
  interceptor->Intercept(call, [&] { PassDown(interceptor->next(), call, kernel); });
}

void Fallback(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
              std::vector<c10::IValue>* stack) {
  const Unobserved unobserved;
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, kInterceptKey);
  PassDown(innermost, {op.schema(), *stack}, [&] { op.redispatchBoxed(keys & kBelow, stack); });
}

// Registers the fallback on first use, so that a program that only links this library is unchanged.
void RegisterFallback() {
  [[maybe_unused]] static const auto* library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "_", kInterceptKey, __FILE__, __LINE__);
    made->fallback(torch::CppFunction::makeFromBoxedFunction<&Fallback>());
    return made;
  }();
}

}  // namespace

bool OpCall::Writes(size_t argument) const {
  const c10::Argument& declared = schema.arguments()[argument];
  if (declared.alias_info() != nullptr) return declared.alias_info()->isWrite();
  // The batch norm ops update their statistics without declaring it.
  if (declared.name() != "running_mean" && declared.name() != "running_var") return false;
  const auto training = schema.argumentIndexWithName("training");
  return !training || arguments()[*training].toBool();
}

void ForEachTensorIn(c10::ArrayRef<c10::IValue> values,
                     absl::FunctionRef<void(const at::Tensor&)> visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      if (value.toTensor().defined()) visit(value.toTensor());
    } else if (value.isList()) {
      ForEachTensorIn(value.toListRef(), visit);
    }
  }
}

Interceptor::Interceptor(bool hides_outer)
    : outer_(innermost),
      hides_outer_(hides_outer),
      was_included_(c10::impl::tls_is_dispatch_key_included(kInterceptKey)),
      was_excluded_(c10::impl::tls_is_dispatch_key_excluded(kInterceptKey)) {
  RegisterFallback();
  c10::impl::tls_set_dispatch_key_included(kInterceptKey, true);
  c10::impl::tls_set_dispatch_key_excluded(kInterceptKey, false);
  innermost = this;
}

Interceptor::~Interceptor() {
  innermost = outer_;
  c10::impl::tls_set_dispatch_key_included(kInterceptKey, was_included_);
  c10::impl::tls_set_dispatch_key_excluded(kInterceptKey, was_excluded_);
}

}  // namespace baton::checkpoint::internal
