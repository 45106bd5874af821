#include "baton/nn/linear.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "baton/kernels/peer_sums.h"
#include "baton/kernels/projection.h"
#include "baton/nn/internal/initialization.h"
#include "baton/nn/internal/share.h"
#include "baton/nn/internal/trace.h"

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
  TORCH_CHECK(options.dropout >= 0 && options.dropout <= 1, "LoRA's dropout cannot be ",
              options.dropout);
  TORCH_CHECK(!share_, "LoRA must be added before tensor parallelism splits a layer");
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
  TORCH_CHECK(!layers.empty(), "Linear::Together needs a layer");
  if (internal::Trace* trace = internal::Trace::Current()) {
    int64_t width = 0;
    for (const Linear* layer : layers) width += layer->weight_.size(0);
    return trace->Record({layers.begin(), layers.end()}, x, x.sizes().slice(0, x.dim() - 1), width);
  }
  const Linear& first = *layers.front();
  for (const Linear* layer : layers) {
    TORCH_CHECK(!layer->share_ == !first.share_ && (layers.size() == 1 || !layer->SplitsInput()),
                "tensor parallelism needs a model to call its linear layers alike on every pass");
  }
  if (!first.share_) return ProjectLocally(x, layers, activation);
  const kernel::TensorPeers& peers = first.share_->peers;
  if (first.SplitsInput()) {
    return kernel::SumOverPeers(ProjectLocally(x, layers, activation), peers, first.bias_);
  }
  return ProjectLocally(kernel::ShareWithPeers(x, peers), layers, activation);
}

bool Linear::SplitsInput() const { return share_ && share_->splits_input; }

at::Tensor Linear::DropForLora(const at::Tensor& input) const {
  // In bf16, the factor 1 / (1 - p) would be rounded.
  const at::Tensor wide = input.to(lora_a_.scalar_type());
  if (!SplitsInput()) return at::dropout(wide, lora_.dropout, /*train=*/true);
  // Every peer draws one process's whole mask, and keeps its own features.
  c10::DimVector shape(wide.sizes());
  shape.back() = share_->total;
  const at::Tensor mask = at::dropout(at::ones(shape, wide.options()), lora_.dropout, true);
  return wide.mul(mask.narrow(-1, share_->first, wide.size(-1)).contiguous());
}

at::Tensor Linear::ProjectLocally(const at::Tensor& x, const std::vector<const Linear*>& layers,
                                  Activation activation) {
  const auto bias = [](const Linear* layer) {
    return layer->SplitsInput() ? at::Tensor() : layer->bias_;
  };
  const auto drops = [](const Linear* layer) {
    return layer->lora_.dropout > 0 && layer->is_training();
  };
  const auto fused = [&](const Linear* layer) {
    kernel::Projection projection = {layer->weight_, bias(layer), layer->lora_a_, layer->lora_b_,
                                     layer->lora_.scale};
    if (drops(layer)) {
      const double probability = layer->lora_.dropout;
      projection.lora_scale = probability < 1 ? layer->lora_.scale / (1 - probability) : 0;
      projection.lora_mask = {probability, kernel::DrawMaskSeed(),
                              layer->SplitsInput() ? layer->share_->first : 0};
    }
    return projection;
  };
  if (x.is_cpu() || std::ranges::none_of(layers, drops)) {
    std::vector<kernel::Projection> projections;
    projections.reserve(layers.size());
    for (const Linear* layer : layers) projections.push_back(fused(layer));
    return kernel::Project(x, projections, ForKernel(activation));
  }
  // The kernel's masks are the CPU's. On an accelerator, each adapter takes ATen's dropout.
  const at::Tensor input = kernel::Activate(x, ForKernel(activation));
  std::vector<at::Tensor> outputs;
  for (const Linear* layer : layers) {
    if (!drops(layer)) {
      outputs.push_back(kernel::Project(input, {fused(layer)}));
      continue;
    }
    const at::Tensor dropped = layer->DropForLora(input);
    const at::Tensor low_rank = kernel::Project(dropped, {{.weight = layer->lora_a_}});
    outputs.push_back(
        kernel::Project(input, {{.weight = layer->weight_, .bias = bias(layer)}})
            .add(kernel::Project(low_rank, {{.weight = layer->lora_b_}}), layer->lora_.scale));
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs, -1);
}

}  // namespace baton::nn
