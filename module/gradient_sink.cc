#include "baton/module/gradient_sink.h"

#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <mutex>
#include <unordered_map>

namespace baton::module {
namespace {

using ::torch::autograd::Node;
using ::torch::autograd::variable_list;

// Sinks are keyed by accumulator node, because tied parameters are distinct tensors that share one.
struct Registry {
  std::mutex mutex;
  std::unordered_map<const Node*, GradientSink*> sinks;
};

Registry& GetRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

class AfterAccumulation : public torch::autograd::FunctionPostHook {
 public:
  explicit AfterAccumulation(std::function<void()> callback) : callback_(std::move(callback)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& /*inputs*/) override {
    callback_();
    return outputs;
  }

 private:
  std::function<void()> callback_;
};

// Whether the running pass will execute `accumulator`, as `backward` does and `grad` does not.
bool PassAccumulatesInto(Node* accumulator) {
  const auto* plan = torch::autograd::get_current_graph_task_exec_info();
  if (plan == nullptr || plan->empty()) return true;
  const auto found = plan->find(accumulator);
  return found != plan->end() && found->second.needed_ && !found->second.captures_;
}

}  // namespace

void DeferredWork::Run() {
  for (auto& [sink, work] : std::exchange(work_, {})) {
    sink->Apply(std::exchange(work, nullptr));
    --sink->waiting_;
    sink->SignalIfReady();
  }
}

GradientSink::GradientSink(at::Tensor parameter, at::Tensor buffer)
    : parameter_(std::move(parameter)),
      buffer_(buffer.defined() ? std::move(buffer) : at::empty_like(parameter_.detach())) {
  TORCH_CHECK(parameter_.is_leaf() && parameter_.requires_grad(),
              "only a leaf that requires a gradient can have a gradient sink");
  TORCH_CHECK(buffer_.sizes() == parameter_.sizes() && buffer_.dtype() == parameter_.dtype() &&
                  buffer_.device() == parameter_.device(),
              "a gradient sink's buffer must have its parameter's shape, type and device");
  accumulator_ = torch::autograd::impl::grad_accumulator(parameter_);
  {
    const std::lock_guard lock(GetRegistry().mutex);
    const bool added = GetRegistry().sinks.emplace(accumulator_.get(), this).second;
    TORCH_CHECK(added, "the parameter already has a gradient sink");
  }
  hook_ = accumulator_->add_post_hook(std::make_unique<AfterAccumulation>([this] {
    Adopt();
    SignalIfReady();
  }));
  Adopt();
}

GradientSink::~GradientSink() {
  accumulator_->del_post_hook(hook_);
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().sinks.erase(accumulator_.get());
}

GradientSink* GradientSink::Of(const at::Tensor& parameter) {
  // Under `create_graph` the gradient must itself be differentiable.
  if (!parameter.defined() || c10::GradMode::is_enabled()) return nullptr;
  const auto node = torch::autograd::get_current_node();
  const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(parameter);
  if (!node || !accumulator) return nullptr;
  bool wanted = false;
  for (const auto& edge : node->next_edges()) wanted |= edge.function == accumulator;
  // A hook on the parameter may change its gradient, and so has to see it.
  if (!wanted || !accumulator->tensor_pre_hooks().empty() ||
      !torch::autograd::impl::hooks(parameter).empty()) {
    return nullptr;
  }

  const std::lock_guard lock(GetRegistry().mutex);
  const auto found = GetRegistry().sinks.find(accumulator.get());
  if (found == GetRegistry().sinks.end()) return nullptr;
  GradientSink* sink = found->second;
  return sink->deferred_ != nullptr || PassAccumulatesInto(accumulator.get()) ? sink : nullptr;
}

void GradientSink::Add(GradientWork work) {
  if (deferred_ == nullptr) return Apply(work);
  deferred_->work_.emplace_back(this, std::move(work));
  ++waiting_;
  // Cut the edge to this parameter, so that the graph is left with only the weight gradients that
  // autograd still has to compute.
  const auto node = torch::autograd::get_current_node();
  if (node && !PassAccumulatesInto(accumulator_.get())) {
    for (auto& edge : node->next_edges()) {
      if (edge.function == accumulator_) edge = {};
    }
  }
}

void GradientSink::Adopt() {
  at::Tensor& gradient = parameter_.mutable_grad();
  if (!gradient.defined() || gradient.is_same(buffer_)) return;
  const c10::AutoGradMode no_grad(false);
  if (gradient.is_sparse()) {
    buffer_.zero_().add_(gradient);
  } else {
    buffer_.copy_(gradient);
  }
  gradient = buffer_;
}

void GradientSink::Apply(const GradientWork& work) {
  const c10::AutoGradMode no_grad(false);
  Adopt();
  work(buffer_, /*overwrite=*/!parameter_.grad().defined());
  parameter_.mutable_grad() = buffer_;
}

void GradientSink::SignalIfReady() {
  if (waiting_ == 0 && on_ready_) on_ready_();
}

}  // namespace baton::module
