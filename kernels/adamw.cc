#include "baton/kernels/adamw.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels {
namespace {

using torch::optim::AdamWOptions;
using torch::optim::AdamWParamState;

// The fused kernel walks all of a parameter's tensors as flat arrays, without checking strides.
bool LaidOutAlike(const at::Tensor& parameter, const at::Tensor& other) {
  return other.defined() && other.layout() == at::kStrided && other.dtype() == parameter.dtype() &&
         other.device() == parameter.device() && other.sizes() == parameter.sizes() &&
         (other.strides() == parameter.strides() ||
          (other.is_contiguous() && parameter.is_contiguous()));
}

bool Fusable(const at::Tensor& parameter) {
  const at::ScalarType type = parameter.scalar_type();
  return internal::IsServed(parameter.device()) && parameter.layout() == at::kStrided &&
         (type == at::kFloat || type == at::kDouble || type == at::kBFloat16 ||
          type == at::kHalf) &&
         parameter.is_non_overlapping_and_dense() && LaidOutAlike(parameter, parameter.grad());
}

bool Fusable(const at::Tensor& parameter, const AdamWParamState& state, bool amsgrad) {
  return LaidOutAlike(parameter, state.exp_avg()) && LaidOutAlike(parameter, state.exp_avg_sq()) &&
         (!amsgrad || LaidOutAlike(parameter, state.max_exp_avg_sq()));
}

std::unique_ptr<AdamWParamState> NewState(const at::Tensor& parameter, bool amsgrad) {
  auto state = std::make_unique<AdamWParamState>();
  state->exp_avg(at::zeros_like(parameter));
  state->exp_avg_sq(at::zeros_like(parameter));
  if (amsgrad) state->max_exp_avg_sq(at::zeros_like(parameter));
  return state;
}

// Scales the gradient in place, since it may be a view of a bucket. A gradient whose elements share
// memory is copied first.
void ScaleGradient(const at::Tensor& parameter, double factor) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (gradient.layout() == at::kStrided &&
      at::has_internal_overlap(gradient) == at::MemOverlap::Yes) {
    gradient = gradient.contiguous();
  }
  gradient.mul_(factor);
}

// The arguments of one fused call: parameters of one group, device, type and step count.
struct Batch {
  int64_t step = 0;
  std::vector<at::Tensor> parameters, gradients, averages, squares, max_squares;

  void Run(const AdamWOptions& options, std::optional<float> divisor) const {
    const at::Tensor& first = parameters.front();
    if (first.is_cpu() && first.scalar_type() == at::kFloat && !options.amsgrad()) {
      RunRows(options, 1.0 / divisor.value_or(1));
    } else {
      RunFused(options, divisor);
    }
    // Lets autograd notice a graph that saved the old values, as after any other in-place update.
    for (const at::Tensor& parameter : parameters) parameter.unsafeGetTensorImpl()->bump_version();
  }

  // Unlike LibTorch's kernel, this does not write the scaled gradients back.
  void RunRows(const AdamWOptions& options, double factor) const {
    const auto [beta1, beta2] = options.betas();
    const internal::AdamWStep settings = {options.lr(),           beta1,  beta2, options.eps(),
                                          options.weight_decay(), factor, step};
    for (size_t i = 0; i < parameters.size(); ++i) {
      const float* gradient = gradients[i].const_data_ptr<float>();
      float* parameter = parameters[i].mutable_data_ptr<float>();
      float* average = averages[i].mutable_data_ptr<float>();
      float* square = squares[i].mutable_data_ptr<float>();
      internal::BalancedFor(parameters[i].numel(), 1, [&](int64_t begin, int64_t end) {
        internal::AdamWRow(settings, gradient + begin, parameter + begin, average + begin,
                           square + begin, end - begin);
      });
    }
  }

  void RunFused(const AdamWOptions& options, std::optional<float> divisor) const {
    const auto scalar = parameters.front().options().dtype(at::kFloat);
    const std::vector<at::Tensor> steps(parameters.size(), at::full({}, step, scalar));
    std::optional<at::Tensor> scale;
    if (divisor) scale = at::full({}, *divisor, scalar);
    const auto [beta1, beta2] = options.betas();
    at::_fused_adamw_(parameters, gradients, averages, squares, max_squares, steps, options.lr(),
                      beta1, beta2, options.weight_decay(), options.eps(), options.amsgrad(),
                      /*maximize=*/false, scale);
  }
};

void AddToBatch(const at::Tensor& parameter, const AdamWParamState& state, bool amsgrad,
                std::vector<Batch>& batches) {
  auto batch = std::ranges::find_if(batches, [&](const Batch& other) {
    const at::Tensor& first = other.parameters.front();
    return other.step == state.step() && first.device() == parameter.device() &&
           first.dtype() == parameter.dtype();
  });
  if (batch == batches.end()) batch = batches.emplace(batch);
  batch->step = state.step();
  batch->parameters.push_back(parameter);
  batch->gradients.push_back(parameter.grad());
  batch->averages.push_back(state.exp_avg());
  batch->squares.push_back(state.exp_avg_sq());
  if (amsgrad) batch->max_squares.push_back(state.max_exp_avg_sq());
}

}  // namespace

at::Tensor AdamW::step(LossClosure closure) {
  at::Tensor loss;
  if (closure) {
    const c10::AutoGradMode with_gradients(true);
    loss = closure();
  }
  const c10::NoGradGuard no_gradients;
  const double factor = std::exchange(gradient_factor_, 1);
  // The kernel divides by a float, which cannot stand for every factor; zero is one of those.
  std::optional<float> divisor;
  if (factor != 1 && std::abs(factor) > 1e-30 && std::abs(factor) < 1e30) {
    divisor = static_cast<float>(1 / factor);
  }

  std::vector<torch::optim::OptimizerParamGroup> unfused;
  for (auto& group : param_groups_) {
    const auto& options = static_cast<const AdamWOptions&>(group.options());
    std::vector<Batch> batches;
    std::vector<at::Tensor> rest;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      AdamWParamState* state = nullptr;
      if (Fusable(parameter)) {
        void* const key = parameter.unsafeGetTensorImpl();
        if (!state_.count(key)) state_[key] = NewState(parameter, options.amsgrad());
        state = static_cast<AdamWParamState*>(state_[key].get());
      }
      const bool fused = state != nullptr && Fusable(parameter, *state, options.amsgrad());
      if (factor != 1 && !(fused && divisor)) ScaleGradient(parameter, factor);
      if (fused) {
        state->step(state->step() + 1);
        AddToBatch(parameter, *state, options.amsgrad(), batches);
      } else {
        rest.push_back(parameter);
      }
    }
    for (const Batch& batch : batches) batch.Run(options, divisor);
    if (!rest.empty()) unfused.emplace_back(std::move(rest), group.options().clone());
  }

  if (!unfused.empty()) {
    // The base class steps whatever the groups hold, so it is shown only what is left.
    param_groups_.swap(unfused);
    const absl::Cleanup restore = [&] { param_groups_.swap(unfused); };
    torch::optim::AdamW::step();
  }
  return loss;
}

}  // namespace baton::kernels
