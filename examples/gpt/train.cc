// Trains GPT-2 over several processes.

#include <iostream>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/dist/main.h"
#include "baton/examples/gpt/corpus.h"
#include "baton/examples/gpt/model.h"
#include "baton/examples/gpt/sample.h"
#include "baton/kernels/adamw.h"
#include "baton/kernels/allocator.h"
#include "baton/kernels/threads.h"
#include "baton/loop/job/job.h"

ABSL_FLAG(std::string, data, "",
          "A text file, a folder of them, or a .bin of little-endian uint16 tokens. By default, "
          "LibTorch's c10 headers.");
ABSL_FLAG(int, layers, 4, "Transformer blocks.");
ABSL_FLAG(int, width, 128, "The size of the residual stream.");
ABSL_FLAG(int, heads, 4, "Attention heads.");
ABSL_FLAG(int, vocab, 256, "The size of the vocabulary.");
ABSL_FLAG(int, context, 64, "Tokens per sequence.");
ABSL_FLAG(int, batch, 32, "Sequences per step, over all replicas.");
ABSL_FLAG(int, microbatch, 4, "Sequences per microbatch. The last may be smaller.");
ABSL_FLAG(int64_t, steps, 400, "Optimizer steps.");
ABSL_FLAG(double, lr, 2e-3, "The peak learning rate.");
ABSL_FLAG(int64_t, warmup, 20, "Steps over which the rate rises to its peak.");
ABSL_FLAG(std::string, lr_schedule, "cosine", "cosine (to a tenth of the peak) or constant.");
ABSL_FLAG(double, weight_decay, 0.1, "AdamW's, on tensors of two or more dimensions.");
ABSL_FLAG(double, clip, 1, "The largest global gradient norm, or 0 for no clipping.");
ABSL_FLAG(double, dropout, 0, "The dropout probability.");
ABSL_FLAG(uint64_t, seed, 0, "For the weights, the order of the data and dropout.");
ABSL_FLAG(bool, shuffle, true, "Whether to take the sequences in a new order on every pass.");
ABSL_FLAG(double, valid_fraction, 0.05,
          "The share of the tokens, at the end, kept for validation.");
ABSL_FLAG(int, sample, 200, "Tokens to generate at the end.");
ABSL_FLAG(int, pipeline, 2, "Ranks that share one copy of the model.");
ABSL_FLAG(int, data_parallel, 1, "Copies of the model.");
ABSL_FLAG(int, threads, 0, "Threads for each rank. By default the cores are shared evenly.");
ABSL_FLAG(std::string, partition, "auto", "auto, uniform, or layers per stage, such as 3,5.");
ABSL_FLAG(std::string, device, "auto", "auto, cpu or cuda.");
ABSL_FLAG(std::string, precision, "fp32", "fp32.");
ABSL_FLAG(std::string, out, "", "The run's folder. By default, a new one under runs/.");

namespace gpt {
namespace {

namespace base = baton::base;
using absl::GetFlag;

absl::Status CheckFlags() {
  for (const auto* flag : {&FLAGS_layers, &FLAGS_width, &FLAGS_heads, &FLAGS_vocab, &FLAGS_context,
                           &FLAGS_batch, &FLAGS_microbatch, &FLAGS_pipeline}) {
    if (GetFlag(*flag) < 1)
      return base::UsageError(absl::StrCat("--", flag->Name(), " must be positive"));
  }
  if (GetFlag(FLAGS_steps) < 1) return base::UsageError("--steps must be positive");
  if (GetFlag(FLAGS_width) % GetFlag(FLAGS_heads) != 0) {
    return base::UsageError("--heads must divide --width");
  }
  return absl::OkStatus();
}

std::unique_ptr<torch::optim::Optimizer> MakeOptimizer(
    const baton::module::NamedTensors& parameters) {
  std::vector<torch::optim::OptimizerParamGroup> groups;
  for (const bool decays : {true, false}) {
    std::vector<at::Tensor> members;
    for (const auto& item : parameters) {
      if ((item->dim() >= 2) == decays) members.push_back(item.value());
    }
    auto options = std::make_unique<torch::optim::AdamWOptions>();
    options->weight_decay(decays ? GetFlag(FLAGS_weight_decay) : 0);
    groups.emplace_back(std::move(members), std::move(options));
  }
  return std::make_unique<baton::kernels::AdamW>(groups);
}

absl::Status Train(const baton::dist::World& world) {
  baton::kernels::UseCachingAllocator();
  baton::kernels::ShareThreads(world.local_rank(), world.local_size(), GetFlag(FLAGS_threads));
  const int64_t context = GetFlag(FLAGS_context);
  const Config config = {GetFlag(FLAGS_layers),
                         GetFlag(FLAGS_width),
                         GetFlag(FLAGS_heads),
                         GetFlag(FLAGS_vocab),
                         context,
                         GetFlag(FLAGS_dropout)};
  std::filesystem::path data = base::CallerPath(GetFlag(FLAGS_data));
  if (data.empty()) data = std::filesystem::canonical("/proc/self/exe").replace_filename("c10.txt");
  ABSL_ASSIGN_OR_RETURN(const at::Tensor tokens, ReadTokens(data, config.vocab));
  const auto cut = static_cast<int64_t>(tokens.numel() * (1 - GetFlag(FLAGS_valid_fraction)));
  const at::Tensor training = tokens.slice(0, 0, cut);
  const at::Tensor validation = tokens.slice(0, cut);
  if (CountSequences(training, context) == 0) {
    return absl::InvalidArgumentError(absl::StrCat(data.string(), " is too short for --context"));
  }

  std::string out = GetFlag(FLAGS_out);
  if (out.empty()) out = absl::FormatTime("runs/%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  const baton::loop::JobOptions options = {
      .pipeline = GetFlag(FLAGS_pipeline),
      .partition = GetFlag(FLAGS_partition),
      .steps = GetFlag(FLAGS_steps),
      .batch = GetFlag(FLAGS_batch),
      .microbatch = GetFlag(FLAGS_microbatch),
      .rate = GetFlag(FLAGS_lr_schedule) == "constant"
                  ? baton::loop::ConstantRate(GetFlag(FLAGS_lr), GetFlag(FLAGS_warmup))
                  : baton::loop::CosineRate(GetFlag(FLAGS_lr), GetFlag(FLAGS_warmup),
                                            GetFlag(FLAGS_steps)),
      .clip = GetFlag(FLAGS_clip),
      .seed = GetFlag(FLAGS_seed),
      .out = base::CallerPath(out)};
  const auto order = GetFlag(FLAGS_shuffle) ? std::optional(options.seed) : std::nullopt;
  ABSL_ASSIGN_OR_RETURN(
      const auto pipeline,
      baton::loop::Train(world, MakeLayers(config), TokenLoss, MakeOptimizer,
                         Sequences(training, context, options.batch, order), options));
  if (const int64_t samples = CountSequences(validation, context); samples > 0) {
    ABSL_ASSIGN_OR_RETURN(
        const double loss,
        baton::loop::Evaluate(*pipeline, Sequences(validation, context, samples, {}), samples,
                              options.microbatch));
    if (world.rank() == 0) std::cerr << absl::StrFormat("Validation loss %.3f\n", loss);
  }
  ABSL_ASSIGN_OR_RETURN(const auto sample,
                        Generate(*pipeline, {tokens[0].item<int64_t>()}, GetFlag(FLAGS_sample),
                                 context, 128, options.seed));
  std::string text(sample.begin(), sample.end());
  std::erase_if(text, [](char c) { return !absl::ascii_isprint(c) && c != '\n'; });
  if (world.rank() == 0) std::cerr << text << "\nThe run is in " << options.out.string() << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) {
  baton::base::ParseCommandLine(argc, argv, "Trains GPT-2 over several processes.");
  if (const absl::Status status = gpt::CheckFlags(); !status.ok()) {
    return baton::base::Report("train", status);
  }
  baton::dist::WorldOptions options;
  if (absl::GetFlag(FLAGS_device) == "cpu") options.device = c10::kCPU;
  if (absl::GetFlag(FLAGS_device) == "cuda") options.device = c10::kCUDA;
  return baton::dist::Main(argc, argv,
                           absl::GetFlag(FLAGS_pipeline) * absl::GetFlag(FLAGS_data_parallel),
                           options, gpt::Train);
}
