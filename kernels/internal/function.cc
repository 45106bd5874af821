#include "baton/kernels/internal/function.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <utility>

namespace baton::kernels::internal {

bool ArePlain(c10::ArrayRef<at::Tensor> tensors) {
  const at::Tensor& first = tensors.front();
  if (!first.defined() || !IsServed(first.device())) return false;
  const auto plain = [&](const at::Tensor& x) {
    return !x.defined() || (x.device() == first.device() && x.is_floating_point() &&
                            x.element_size() > 1 && x.layout() == at::kStrided && !x.is_nested() &&
                            !x.is_neg() && !x._is_zerotensor() && !at::isTensorSubclassLike(x) &&
                            x.dim() > 0 && x.numel() > 0 && !x._fw_grad(/*level=*/0).defined());
  };
  return std::ranges::all_of(tensors, plain);
}

std::optional<at::ScalarType> ProductType(c10::ArrayRef<at::Tensor> tensors) {
  if (!ArePlain(tensors)) return std::nullopt;
  const c10::DeviceType device = tensors.front().device().type();
  const bool autocast = at::autocast::is_autocast_enabled(device);
  const auto type_of = [&](const at::Tensor& x) {
    return autocast && x.scalar_type() != at::kDouble ? at::autocast::get_autocast_dtype(device)
                                                      : x.scalar_type();
  };
  const at::ScalarType type = type_of(tensors.front());
  const auto agrees = [&](const at::Tensor& x) { return !x.defined() || type_of(x) == type; };
  return std::ranges::all_of(tensors, agrees) ? std::optional(type) : std::nullopt;
}

at::Tensor ResultGradient(const variable_list& incoming) {
  const at::Tensor& gradient = incoming[0];
  return gradient._is_zerotensor() ? at::zeros(gradient.sizes(), gradient.options()) : gradient;
}

at::Tensor ParameterGradient(AutogradContext* context, size_t input, const at::Tensor& parameter,
                             module::GradientWork work) {
  at::Tensor gradient;
  if (auto* sink = module::GradientSink::Of(parameter)) {
    sink->Add(std::move(work));
  } else if (parameter.defined() && context->needs_input_grad(input)) {
    gradient = at::empty(parameter.sizes(), parameter.options());
    work(gradient, /*overwrite=*/true);
  }
  return gradient;
}

module::GradientWork AddScaled(at::Tensor value, double scale) {
  return [value = std::move(value), scale](at::Tensor& gradient, bool overwrite) {
    if (overwrite && scale == 1) {
      gradient.copy_(value);
    } else if (overwrite) {
      at::mul_out(gradient, value, scale);
    } else {
      gradient.add_(value, scale);
    }
  };
}

module::GradientWork AddScaled(at::Tensor value, at::Tensor scale) {
  if (scale.is_cpu()) return AddScaled(std::move(value), scale.item<double>());
  return
      [value = std::move(value), scale = std::move(scale)](at::Tensor& gradient, bool overwrite) {
        if (overwrite) {
          at::mul_out(gradient, value, scale);
        } else {
          gradient.addcmul_(value, scale);
        }
      };
}

variable_list DifferentiableGradients(
    variable_list inputs, size_t arguments, const at::Tensor& gradient,
    c10::function_ref<at::Tensor(const variable_list&)> reference) {
  const auto wanted = [](const at::Tensor& x) { return x.defined() && x.requires_grad(); };
  variable_list sources;
  for (at::Tensor& input : inputs) {
    if (!wanted(input)) continue;
    // An alias keeps the derivative partial, even where one input was computed from another.
    input = input.alias();
    sources.push_back(input);
  }
  const variable_list found = torch::autograd::grad({reference(inputs)}, sources, {gradient},
                                                    /*retain_graph=*/true, /*create_graph=*/true);
  variable_list gradients(arguments);
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (wanted(inputs[i])) gradients[i] = found[next++];
  }
  return gradients;
}

}  // namespace baton::kernels::internal
