#include "baton/nn/linear.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "baton/kernels/projection.h"
#include "baton/nn/internal/initialization.h"

namespace baton::nn {
namespace {

namespace kernel = ::baton::kernels::internal;

kernel::Activation ForKernel(Activation activation) {
  if (activation == Activation::kGelu) return kernel::Activation::kGelu;
  return activation == Activation::kSwiGlu ? kernel::Activation::kSwiGlu
                                           : kernel::Activation::kNone;
}

}  // namespace

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options)
    : weight_(register_parameter("weight", internal::NormalMatrix(out, in, options.deviation))) {
  if (options.bias) bias_ = register_parameter("bias", internal::ConstantVector(out, 0));
}

at::Tensor Linear::forward(const at::Tensor& x, Activation activation) const {
  return Project(x, {this}, activation);
}

at::Tensor Linear::Together(const at::Tensor& x,
                            const std::vector<std::shared_ptr<Linear>>& layers) {
  std::vector<const Linear*> pointers;
  pointers.reserve(layers.size());
  for (const auto& layer : layers) pointers.push_back(layer.get());
  return Project(x, pointers, Activation::kNone);
}

void Linear::AddLora(const LoraOptions& options) {
  TORCH_CHECK(options.rank > 0, "a LoRA rank cannot be ", options.rank);
  const int64_t in = weight_.size(1);
  const double bound = 1 / std::sqrt(static_cast<double>(in));
  const at::Tensor a = at::empty({options.rank, in}).uniform_(-bound, bound);
  lora_a_ = register_parameter("lora_A", a.to(weight_.device()));
  lora_b_ =
      register_parameter("lora_B", at::zeros({weight_.size(0), options.rank}, weight_.device()));
  lora_ = options;
}

at::Tensor Linear::Project(const at::Tensor& x, const std::vector<const Linear*>& layers,
                           Activation activation) {
  const auto drops = [](const Linear* layer) {
    return layer->lora_.dropout > 0 && layer->is_training();
  };
  const auto fused = [](const Linear* layer) -> kernel::Projection {
    return {layer->weight_, layer->bias_, layer->lora_a_, layer->lora_b_, layer->lora_.scale};
  };
  if (std::ranges::none_of(layers, drops)) {
    std::vector<kernel::Projection> projections(layers.size());
    std::ranges::transform(layers, projections.begin(), fused);
    return kernel::Project(x, projections, ForKernel(activation));
  }
  // Each adapter draws its own dropout mask, so it cannot share the base's input.
  const at::Tensor input = kernel::Activate(x, ForKernel(activation));
  std::vector<at::Tensor> outputs;
  for (const Linear* layer : layers) {
    if (!drops(layer)) {
      outputs.push_back(kernel::Project(input, {fused(layer)}));
      continue;
    }
    // In bf16, the factor 1 / (1 - p) would be rounded.
    const at::Tensor dropped =
        at::dropout(input.to(layer->lora_a_.scalar_type()), layer->lora_.dropout, /*train=*/true);
    const at::Tensor low_rank = kernel::Project(dropped, {{.weight = layer->lora_a_}});
    outputs.push_back(
        kernel::Project(input, {{.weight = layer->weight_, .bias = layer->bias_}})
            .add(kernel::Project(low_rank, {{.weight = layer->lora_b_}}), layer->lora_.scale));
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs, -1);
}

}  // namespace baton::nn
