#include "baton/dist/pipeline/internal/probe.h"

#include <ATen/Parallel.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/zeros.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <sstream>
#include <typeinfo>
#include <utility>

#include "absl/status/status_macros.h"
#include "baton/base/errors.h"
#include "baton/checkpoint/layer.h"
#include "baton/checkpoint/saved_bytes.h"
#include "baton/dist/pipeline/internal/envelope.h"
#include "baton/dist/pipeline/internal/forward.h"
#include "baton/dist/pipeline/internal/stage_graph.h"
#include "baton/module/context.h"

namespace baton::dist::internal {
namespace {

constexpr int kMostTrials = 4;
constexpr double kEnoughSeconds = 0.1;

std::string Signature(const module::Stack& stack, int layer, const module::Values& inputs) {
  const torch::nn::Module& module = *stack.module(layer);
  std::ostringstream out;
  out << typeid(module).name() << module << (layer + 1 == stack.layers().size());
  for (const auto& item : stack.parameters()) {
    const bool own = stack.layers().LayerOf(item.key()) == layer;
    out << item->dtype() << item->sizes() << item->requires_grad() << own;
  }
  for (const int64_t word : Envelope::Describe({}, inputs).Encode()) out << word << ",";
  return out.str();
}

// Returns a copy of `values` that is free of any graph. A layer may change its inputs in place.
module::Values Fresh(const module::Values& values) {
  std::vector<at::Tensor> copies = Contents(values);
  for (at::Tensor& copy : copies) {
    if (copy.defined()) copy = copy.detach().clone();
  }
  return Envelope::Describe({}, values).Assemble(std::move(copies));
}

}  // namespace

double& ClockOffset() {
  thread_local double seconds = 0;
  return seconds;
}

double DeviceClock(c10::Device device) {
  if (!device.is_cpu()) at::zeros({}, device).item();
  const bool alone = device.is_cpu() && at::get_num_threads() == 1;
  timespec now = {};
  clock_gettime(alone ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9 + ClockOffset();
}

Probe::Probe(module::Stack stack, int layer, const LossFunction* loss, module::Values inputs,
             std::optional<at::ScalarType> autocast)
    : stack_(std::move(stack)),
      layer_(layer),
      loss_(loss),
      inputs_(std::move(inputs)),
      autocast_(autocast) {}

absl::Status Probe::ForEach(const module::Layers& layers, const LossFunction& loss,
                            const module::Values& microbatch, c10::Device device,
                            std::optional<at::ScalarType> autocast, std::map<int, int>& twins,
                            absl::FunctionRef<void(int layer, Probe&)> measure,
                            absl::FunctionRef<void(int layer, int like)> copy) {
  ABSL_RETURN_IF_ERROR(layers.Validate());
  return base::Catching([&]() -> absl::Status {
    const module::ProfilingScope profiling;
    const c10::AutoGradMode grad_mode(true);
    std::map<std::string, int> seen;
    module::Values values = AsInputs(microbatch, device);
    for (int layer = 0; layer < layers.size(); ++layer) {
      if (twins.contains(layer)) {
        copy(layer, twins[layer]);
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(auto stack,
                            module::Stack::Create(layers, {.device = device, .only = {{layer}}}));
      const auto [twin, is_new] = seen.emplace(Signature(stack, layer, values), layer);
      Probe probe(std::move(stack), layer, layer + 1 == layers.size() ? &loss : nullptr, values,
                  autocast);
      if (is_new) {
        measure(layer, probe);
        values = probe.outputs_;
      } else {
        copy(layer, twin->second);
        const auto before = Envelope::Describe({}, values).Encode();
        StageGraph().Enter(values);
        values = Fresh(probe.Forward(checkpoint::Mode::kNone, values));
        if (Envelope::Describe({}, values).Encode() == before) twins[layer] = twin->second;
      }
    }
    return absl::OkStatus();
  });
}

module::Values Probe::Forward(checkpoint::Mode mode, module::Values values) const {
  const Autocast autocast(stack_.device().type(), autocast_);
  const auto forward = [this](module::Values in) {
    return stack_.ForwardLayer(layer_, std::move(in));
  };
  values = checkpoint::RunLayer(mode, forward, std::move(values), stack_.layers().name(layer_));
  return loss_ == nullptr ? values : module::Values{{WholeLoss(*loss_, values).sum}, {}};
}

Probe::Trial Probe::Run(checkpoint::Mode mode, bool split, bool count, const Gauge& gauge) {
  std::vector<module::GradientSink*> sinks;
  sinks.reserve(sinks_.size());
  for (const auto& sink : sinks_) sinks.push_back(sink.get());
  std::optional<checkpoint::SavedBytesCounter> counter;
  if (count) {
    counter.emplace(stack_.parameters().values());
    for (const auto& buffer : stack_.buffers()) {
      if (buffer->defined()) counter->Exclude(buffer.value());
    }
  }
  const int64_t at_start = gauge ? gauge().first : 0;
  StageGraph graph;
  module::Values values = Fresh(inputs_);
  graph.Enter(values);
  double last = DeviceClock(stack_.device());
  const auto lap = [&] {
    const double now = DeviceClock(stack_.device());
    return now - std::exchange(last, now);
  };

  Trial trial;
  values = Forward(mode, std::move(values));
  graph.Leave(values);
  trial.forward = lap();
  trial.saved_bytes = count ? counter->bytes() : 0;
  counter.reset();

  outputs_ = Fresh(values);
  std::erase_if(values.named, [&](const auto& item) {
    return !stack_.layers().WrittenBefore(layer_ + 1, item.first);
  });
  std::vector<at::Tensor> gradients;
  output_bytes_ = 0;
  for (const at::Tensor& output : Contents(values)) {
    if (!output.defined()) continue;
    output_bytes_ += static_cast<int64_t>(output.nbytes());
    if (output.requires_grad()) gradients.push_back(at::ones_like(output));
  }
  lap();
  split ? graph.BackwardInputs(gradients, sinks) : graph.Backward(gradients);
  trial.input = lap();
  values = {};
  gradients.clear();
  const auto note_memory = [&] {
    const auto [now, peak] = gauge ? gauge() : std::pair(at_start, at_start);
    trial.peak_bytes = std::max(trial.peak_bytes, peak - at_start);
    return now - at_start;
  };
  trial.bytes_after_input = note_memory();
  lap();
  if (split) graph.BackwardWeights();
  trial.weight = split ? lap() : 0;
  note_memory();
  return trial;
}

Probe::Trial Probe::Measure(checkpoint::Mode mode, bool split, const Gauge& gauge) {
  for (const auto& item : stack_.parameters()) {
    if (warm_for_ || !item->requires_grad()) continue;
    sinks_.push_back(std::make_unique<module::GradientSink>(item.value()));
  }
  if (std::exchange(warm_for_, mode) != mode)
    saved_bytes_ = Run(mode, split, /*count=*/true).saved_bytes;
  Trial least = {INFINITY, INFINITY, INFINITY, saved_bytes_};
  double spent = 0;
  for (int i = 0; i < kMostTrials && spent < kEnoughSeconds; ++i) {
    const Trial trial = Run(mode, split, /*count=*/false, gauge);
    least.peak_bytes = trial.peak_bytes;
    least.bytes_after_input = trial.bytes_after_input;
    least.forward = std::min(least.forward, trial.forward);
    least.input = std::min(least.input, trial.input);
    least.weight = std::min(least.weight, trial.weight);
    spent += trial.forward + trial.input + trial.weight;
  }
  return least;
}

double Probe::TimeStreaming(const at::Tensor& parameter) const {
  if (!parameter.grad().defined()) return 0;
  // Waiting for a GPU takes longer than a small pass, so one wait is shared by many passes.
  const int passes = stack_.device().is_cpu() ? 1 : 16;
  const double start = DeviceClock(stack_.device());
  for (int pass = 0; pass < passes; ++pass) parameter.grad().add_(parameter.detach());
  return (DeviceClock(stack_.device()) - start) / passes;
}

}  // namespace baton::dist::internal
