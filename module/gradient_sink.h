// Where a parameter's gradient accumulates, its deferred weight work, and a signal that it is
// ready.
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

// Adds to `gradient`. If `overwrite` is set, what `gradient` holds is stale and must be replaced.
using GradientWork = std::function<void(at::Tensor& gradient, bool overwrite)>;

// The weight work that one backward pass left for later.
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
  // `parameter` is a leaf that requires a gradient and has no sink yet; otherwise this throws.
  // `buffer` is like it in shape, type and device. Without one, the sink allocates its own.
  explicit GradientSink(at::Tensor parameter, at::Tensor buffer = {});
  GradientSink(const GradientSink&) = delete;
  GradientSink& operator=(const GradientSink&) = delete;
  ~GradientSink();

  // For a custom function's backward: the sink of `parameter`, which was one of its inputs. Null if
  // there is none, or if this pass does not accumulate into it, as under `torch::autograd::grad`.
  static GradientSink* Of(const at::Tensor& parameter);

  // Does `work` now or defers it. The caller then returns no gradient for the parameter.
  void Add(GradientWork work);

  // Until it is called again with null, `Add` puts its work into `deferred`.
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
