#include "baton/kernels/peer_sums.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <optional>
#include <utility>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/product.h"

namespace baton::kernels::internal {
namespace {

thread_local const TensorPeers* current_peers = nullptr;

at::Tensor Sum(const at::Tensor& x, const TensorPeers& peers) {
  at::Tensor sum = x.clone(at::MemoryFormat::Contiguous);
  peers.sum(sum);
  return sum;
}

at::Tensor SumOp(const at::Tensor& x, const std::optional<at::Tensor>& bias) {
  const at::Tensor sum = Sum(x, PeersScope::Current());
  return bias ? sum.add_(*bias) : sum;
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def("sum_over_peers(Tensor x, Tensor? bias) -> Tensor");
  library.impl("sum_over_peers", c10::DispatchKey::CompositeExplicitAutograd, &SumOp);
}

void RefuseSecondDerivative() {
  TORCH_CHECK(!c10::GradMode::is_enabled(), "tensor parallelism has no second derivative");
}

struct SavedPeers : torch::CustomClassHolder {
  explicit SavedPeers(TensorPeers saved) : peers(std::move(saved)) {}

  TensorPeers peers;
};

struct ShareFunction : torch::autograd::Function<ShareFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const TensorPeers& peers) {
    context->saved_data["peers"] =
        c10::IValue::make_capsule(c10::make_intrusive<SavedPeers>(peers));
    return x;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    RefuseSecondDerivative();
    const auto saved = context->saved_data["peers"].toCapsule();
    return {Sum(ResultGradient(incoming), static_cast<SavedPeers&>(*saved).peers), at::Tensor()};
  }
};

struct SumFunction : torch::autograd::Function<SumFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const std::optional<at::Tensor>& bias) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("baton::sum_over_peers", "")
                               .typed<decltype(SumOp)>();
    // Backward needs only the bias's identity. As a saved variable, it would make a recomputation
    // run this far.
    context->saved_data["bias"] = bias;
    return op.call(x, bias);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    RefuseSecondDerivative();
    const at::Tensor dy = ResultGradient(incoming);
    const auto bias = context->saved_data["bias"].toOptional<at::Tensor>();
    if (!bias || !bias->requires_grad()) return {dy, at::Tensor()};
    return {dy, ParameterGradient(context, 1, *bias, AddScaled(SumRows(AsMatrix(dy))))};
  }
};

}  // namespace

at::Tensor ShareWithPeers(const at::Tensor& x, const TensorPeers& peers) {
  return ShareFunction::apply(x, peers);
}

at::Tensor SumOverPeers(const at::Tensor& x, const TensorPeers& peers, const at::Tensor& bias) {
  const PeersScope scope(&peers);
  return SumFunction::apply(x, IfDefined(bias));
}

PeersScope::PeersScope(const TensorPeers* peers) : before_(std::exchange(current_peers, peers)) {}

PeersScope::~PeersScope() { current_peers = before_; }

const TensorPeers& PeersScope::Current() {
  TORCH_CHECK(current_peers != nullptr, "this operator needs the peers of tensor parallelism");
  return *current_peers;
}

}  // namespace baton::kernels::internal
