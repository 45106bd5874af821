// A gradient sink is the one buffer in which a parameter's gradient accumulates. It can also defer
// the computation of that gradient, and it signals when the gradient is ready.
//
// Whoever runs backward attaches the sinks. A kernel may then add to a gradient in place, which
// autograd's own hooks would never see:
//
//   if (auto* sink = module::GradientSink::Of(weight)) {  // In a custom function's backward.
//     sink->Add([x, dy](at::Tensor& gradient, bool overwrite) {
//       gradient.addmm_(dy.t(), x, /*beta=*/overwrite ? 0 : 1);
//     });
//   } else if (ctx->needs_input_grad(1)) {
//     weight_gradient = dy.t().mm(x);
//   }
//
// A gradient reaches the buffer in one of two ways. Either autograd accumulates it as usual, and a
// hook on the parameter's accumulator node moves it into the buffer if it is not there yet; or a
// kernel passes `Add` a function that writes straight into the buffer. Split backward builds on the
// second way: after `DeferTo`, `Add` only queues the function, so the backward pass leaves that
// weight gradient out, and `DeferredWork::Run` computes it later. Either way `OnReady` fires once
// no queued work remains, so that the gradient's all-reduce can start.
#ifndef BATON_MODULE_GRADIENT_SINK_H_
#define BATON_MODULE_GRADIENT_SINK_H_

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/function.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace baton::module {

class GradientSink;

// A function that adds a term to `gradient`. If `overwrite` is set, what `gradient` holds is stale
// and must be replaced.
using GradientWork = std::function<void(at::Tensor& gradient, bool overwrite)>;

// The weight-gradient computations that one backward pass left for later. Their sinks must live
// until `Run`.
class DeferredWork {
 public:
  // Does the work, in the order in which it was added, and forgets it.
  void Run();

 private:
  friend class GradientSink;
  std::vector<std::pair<GradientSink*, GradientWork>> work_;
};

// While a sink lives, `parameter.grad()` is either undefined or the sink's buffer. So clearing a
// gradient, as `zero_grad()` does by default, costs nothing: the next write overwrites.
class GradientSink {
 public:
  // Attaches a sink to `parameter`, which must be a leaf that requires a gradient and has no sink
  // yet. `buffer` must have the parameter's shape, type and device; without one, the sink allocates
  // its own. Throws `c10::Error` if either is unfit. An existing gradient is copied into the
  // buffer.
  explicit GradientSink(at::Tensor parameter, at::Tensor buffer = {});
  GradientSink(const GradientSink&) = delete;
  GradientSink& operator=(const GradientSink&) = delete;
  ~GradientSink();

  // Returns the sink of `parameter`. Call it in the backward of a custom function that took
  // `parameter` as an input. Returns null if the gradient must go through autograd instead: if
  // there is no sink, if the parameter has hooks, under `create_graph`, or if the sink is not
  // deferring and this pass does not accumulate into the parameter, as under
  // `torch::autograd::grad`.
  static GradientSink* Of(const at::Tensor& parameter);

  // Runs `work` on the buffer now, or queues it if `DeferTo` is in force. The caller must then
  // return no gradient for the parameter.
  void Add(GradientWork work);

  // Makes `Add` queue its work in `deferred`, until this is called again with null.
  void DeferTo(DeferredWork* deferred) { deferred_ = deferred; }

  // `callback` runs whenever a backward pass has finished with the parameter, and no work for it
  // is waiting.
  void OnReady(std::function<void()> callback) { on_ready_ = std::move(callback); }

  const at::Tensor& parameter() const { return parameter_; }
  const at::Tensor& buffer() const { return buffer_; }

 private:
  friend class DeferredWork;

  // Moves a gradient that autograd made into the buffer.
  void Adopt();
  void Apply(const GradientWork& work);
  void SignalIfReady();

  at::Tensor parameter_;
  at::Tensor buffer_;
  decltype(torch::autograd::Edge::function) accumulator_;
  uintptr_t hook_;
  DeferredWork* deferred_ = nullptr;
  int waiting_ = 0;
  std::function<void()> on_ready_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_GRADIENT_SINK_H_
