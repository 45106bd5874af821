// Times a GPT's forward and backward pass in one process under several recomputation settings, and
// prints a line of JSON for each. `compare` puts them beside Python's.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "baton/base/errors.h"
#include "baton/checkpoint/layer.h"
#include "baton/checkpoint/planner.h"
#include "baton/checkpoint/saved_bytes.h"
#include "baton/kernels/allocator.h"
#include "baton/lm/models/model.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/stack.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(int, layers, 12, "Blocks.");
ABSL_FLAG(int, width, 768, "A multiple of 64.");
ABSL_FLAG(int, context, 128, "Tokens per sequence.");
ABSL_FLAG(int, microbatch, 2, "Sequences.");
ABSL_FLAG(int, threads, 2, "Intra-op threads.");
ABSL_FLAG(int, repeats, 3, "Timed passes of each setting, of which the fastest counts.");
ABSL_FLAG(std::vector<std::string>, settings,
          std::vector<std::string>({"none", "selective", "full", "0.75", "0.5", "0.3"}),
          "Modes for every layer, or budgets as fractions of what keeping everything saves.");

namespace baton::checkpoint {
namespace {

using module::Values;

template <typename Fn>
double Seconds(const Fn& fn) {
  const auto start = std::chrono::steady_clock::now();
  fn();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Values Forward(const module::Stack& stack, int layer, Mode mode, Values values) {
  return RunLayer(
      mode, [&stack, layer](Values in) { return stack.ForwardLayer(layer, std::move(in)); },
      std::move(values), stack.layers().name(layer));
}

at::Tensor Loss(const module::Stack& stack, const std::vector<Mode>& modes, Values values) {
  for (int i = 0; i < std::ssize(modes); ++i)
    values = Forward(stack, i, modes[i], std::move(values));
  return values.positional[0];
}

LayerCosts Measure(const module::Stack& stack, int layer, const Values& input) {
  LayerCosts costs;
  for (const Mode mode : kModes) costs[mode].seconds = std::numeric_limits<double>::infinity();
  for (int repeat = 0; repeat < 5; ++repeat) {
    for (const Mode mode : kModes) {
      const SavedBytesCounter counter;
      const double seconds = Seconds(
          [&] { Forward(stack, layer, mode, input).positional[0].sum().backward({}, true); });
      costs[mode] = {std::min(costs[mode].seconds, seconds), counter.bytes()};
    }
  }
  const double plain = costs.none.seconds;
  // Noise must not make recomputing look free, or the planner would recompute every layer.
  for (const Mode mode : kModes) {
    costs[mode].seconds =
        mode == Mode::kNone ? 0 : std::max(plain / 100, costs[mode].seconds - plain);
  }
  return costs;
}

// The blocks are alike, so one stands for all.
std::vector<LayerCosts> MeasureAll(const module::Stack& stack, const Values& batch) {
  const int layers = stack.layers().size();
  Values hidden = stack.ForwardLayer(0, batch);
  hidden.positional[0] = hidden.positional[0].detach().requires_grad_() * 1;
  std::vector<LayerCosts> costs(layers, Measure(stack, 1, hidden));
  costs.front() = Measure(stack, 0, batch);
  costs.back() = Measure(stack, layers - 1, hidden);
  return costs;
}

absl::StatusOr<std::vector<Mode>> Choose(const std::string& setting, const module::Stack& stack,
                                         const Values& batch, std::vector<LayerCosts>& costs) {
  const int layers = stack.layers().size();
  for (const Mode mode : kModes) {
    if (setting == ToString(mode)) return std::vector(layers, mode);
  }
  double fraction = 0;
  if (!absl::SimpleAtod(setting, &fraction) || !(fraction > 0 && fraction <= 1)) {
    return absl::InvalidArgumentError("--settings takes none, selective, full and fractions to 1");
  }
  if (costs.empty()) costs = MeasureAll(stack, batch);
  ABSL_ASSIGN_OR_RETURN(const Plan all, EvaluatePlan(costs, std::vector(layers, Mode::kNone)));
  const auto budget = static_cast<int64_t>(fraction * static_cast<double>(all.peak_bytes));
  ABSL_ASSIGN_OR_RETURN(const Plan plan, PlanRecomputation(costs, budget));
  return plan.modes;
}

absl::Status Sweep() {
  kernels::UseCachingAllocator();
  at::set_num_threads(absl::GetFlag(FLAGS_threads));
  constexpr int64_t kVocabulary = 256;
  const int64_t context = absl::GetFlag(FLAGS_context);
  const nlohmann::json config = {{"model_type", "gpt2"},
                                 {"n_layer", absl::GetFlag(FLAGS_layers)},
                                 {"n_embd", absl::GetFlag(FLAGS_width)},
                                 {"n_head", absl::GetFlag(FLAGS_width) / 64},
                                 {"n_positions", context},
                                 {"vocab_size", kVocabulary}};
  ABSL_ASSIGN_OR_RETURN(const auto model,
                        lm::internal::DescribeModel(config, lm::BuiltInFamilies(), /*dropout=*/0));
  ABSL_ASSIGN_OR_RETURN(const auto stack, module::Stack::Create(model.architecture.layers));
  std::vector<std::unique_ptr<module::GradientSink>> sinks;
  for (const auto& item : stack.parameters()) {
    sinks.push_back(std::make_unique<module::GradientSink>(*item));
  }
  const auto tokens = [&] {
    return at::randint(kVocabulary, {absl::GetFlag(FLAGS_microbatch), context}, at::kLong);
  };
  const Values batch = {.positional = {tokens()},
                        .named = {{"target", tokens()}, {"positions", at::empty({0}, at::kLong)}}};

  const std::vector<std::string> settings = absl::GetFlag(FLAGS_settings);
  std::vector<LayerCosts> costs;
  std::vector<std::vector<Mode>> plans;
  for (const std::string& setting : settings) {
    ABSL_ASSIGN_OR_RETURN(plans.emplace_back(), Choose(setting, stack, batch, costs));
  }
  // The settings take turns, so that a slow spell of the machine does not fall on one of them.
  std::vector<double> seconds(plans.size(), std::numeric_limits<double>::infinity());
  std::vector<int64_t> bytes(plans.size());
  for (int repeat = 0; repeat < absl::GetFlag(FLAGS_repeats); ++repeat) {
    for (size_t i = 0; i < plans.size(); ++i) {
      for (const auto& item : stack.parameters()) item->mutable_grad().reset();
      const SavedBytesCounter counter;
      seconds[i] = std::min(seconds[i], Seconds([&] { Loss(stack, plans[i], batch).backward(); }));
      bytes[i] = counter.bytes();
    }
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  for (size_t i = 0; i < plans.size(); ++i) {
    std::cout << nlohmann::json{{"setting", settings[i]},
                                {"seconds", seconds[i]},
                                {"saved_bytes", bytes[i]},
                                {"process_peak_bytes", usage.ru_maxrss * 1024}}
              << "\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::checkpoint

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = baton::base::Catching(baton::checkpoint::Sweep);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
