#include "baton/module/hooked.h"

#include "baton/module/internal/any_values.h"

namespace baton::module {

at::Tensor SequentialHooks::Run(
    torch::nn::SequentialImpl& sequential, internal::TensorSlots inputs,
    absl::FunctionRef<torch::nn::AnyValue(torch::nn::AnyModule&)> call_first) const {
  TORCH_CHECK(!sequential.is_empty(), "the Sequential is empty");
  TORCH_CHECK(sequential.size() == names_.size(), "the Sequential grew after WithLayerHooks");
  std::optional<torch::nn::AnyValue> passed;
  internal::TensorSlots slots = std::move(inputs);
  auto module = sequential.begin();
  for (const std::string& name : names_) {
    Values values{.positional = slots.Get(), .named = {}};
    hooks_.Run(name, values, [&] {
      slots.Set(name, values);
      passed = passed ? module->any_forward(std::move(*passed)) : call_first(*module);
      slots = {};
      internal::VisitTensors(*passed, [&](auto& content) { slots.Add(content); });
      values.positional = slots.Get();
    });
    slots.Set(name, values);
    ++module;
  }
  return passed->get<at::Tensor>();
}

std::shared_ptr<HookedSequential> WithLayerHooks(const torch::nn::Sequential& sequential) {
  return Wrap(sequential, SequentialHooks(*sequential));
}

}  // namespace baton::module
