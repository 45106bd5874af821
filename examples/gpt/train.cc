// Trains or fine-tunes GPT-2 over several processes.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/dist/coordination.h"
#include "baton/dist/main.h"
#include "baton/examples/gpt/flags.h"
#include "baton/examples/gpt/inputs.h"
#include "baton/examples/gpt/json_file.h"
#include "baton/examples/gpt/model.h"
#include "baton/examples/gpt/output.h"
#include "baton/examples/gpt/preflight.h"
#include "baton/examples/gpt/sample.h"
#include "baton/examples/gpt/sequences.h"
#include "baton/examples/gpt/tokenizer.h"
#include "baton/examples/gpt/utf8.h"
#include "baton/kernels/adamw.h"
#include "baton/kernels/allocator.h"
#include "baton/kernels/threads.h"
#include "baton/loop/job/job.h"

namespace gpt {
namespace {

namespace base = baton::base;
namespace dist = baton::dist;
namespace loop = baton::loop;

constexpr char kUsage[] = R"(Trains or fine-tunes GPT-2 over several processes.

  train
  train --data=book.txt --out=runs/book --steps=2000
  train --data=book.txt --init=distilgpt2/)";

loop::OptimizerFactory AdamW(double weight_decay) {
  return [weight_decay](const baton::module::NamedTensors& parameters) {
    std::vector<torch::optim::OptimizerParamGroup> groups;
    for (const bool decays : {true, false}) {
      std::vector<at::Tensor> members;
      for (const auto& item : parameters) {
        if ((item->dim() >= 2) == decays) members.push_back(item.value());
      }
      auto options = std::make_unique<torch::optim::AdamWOptions>();
      options->weight_decay(decays ? weight_decay : 0);
      groups.emplace_back(std::move(members), std::move(options));
    }
    return std::make_unique<baton::kernels::AdamW>(groups);
  };
}

loop::JobOptions JobOptionsOf(const Settings& settings, const Inputs& inputs) {
  loop::JobOptions options = settings.job;
  if (inputs.pretrained) options.init_keys = inputs.pretrained->keys;
  // Less than a sequence of held-out tokens makes one shorter sequence.
  if (const int64_t context = std::min(settings.context, inputs.validation.size() - 1);
      context > 0) {
    options.valid_batches = Sequences(inputs.validation, context, std::nullopt);
    options.valid_samples =
        std::min(CountSequences(inputs.validation, context), settings.valid_sequences);
  } else {
    options.valid_every = 0;
  }
  const Config& model = settings.model;
  options.settings = {
      {"layers", absl::StrCat(model.layers)},
      {"width", absl::StrCat(model.width)},
      {"heads", absl::StrCat(model.heads)},
      {"vocab", absl::StrCat(model.vocab)},
      {"n_inner", absl::StrCat(model.inner.value_or(4 * model.width))},
      {"context", absl::StrCat(settings.context)},
      {"dropout", absl::StrCat(model.dropout)},
      {"init", inputs.pretrained ? inputs.pretrained->fingerprint : "none"},
      {"data", inputs.corpus.fingerprint},
      {"valid_fraction", absl::StrCat(settings.valid_fraction)},
      {"shuffle", settings.shuffle ? "true" : "false"},
  };
  return options;
}

void DescribeData(const Settings& settings, const Inputs& inputs) {
  std::cerr << absl::StrCat("Data: ", base::FormatCount(inputs.training.size()),
                            " tokens to train on and ", base::FormatCount(inputs.validation.size()),
                            " held out, from ", Printable(settings.data.string()), "\n");
  if (const auto& skipped = inputs.corpus.skipped; !skipped.empty()) {
    std::cerr << absl::StrCat(
        "Skipped ", Printable(skipped[0].string()),
        skipped.size() > 1 ? absl::StrCat(" and ", skipped.size() - 1, " more") : "",
        ": not UTF-8 text\n");
  }
}

// The first few tokens that were not trained on, as the model continues them.
absl::StatusOr<std::string> Sample(const Settings& settings, const Inputs& inputs, loop::Job& job) {
  const Tokens& source = inputs.validation.size() > 0 ? inputs.validation : inputs.training;
  ABSL_ASSIGN_OR_RETURN(auto tokens, source.Read(0, std::min<int64_t>(source.size(), 8)));
  const int64_t choices =
      inputs.pretrained ? settings.model.vocab : inputs.corpus.largest_token + 1;
  ABSL_ASSIGN_OR_RETURN(tokens, Generate(*job.pipeline(), std::move(tokens), settings.sample,
                                         settings.context, choices, settings.job.seed));
  if (!inputs.vocabulary) return absl::StrJoin(tokens, " ");
  return Printable(Decode(*inputs.vocabulary, tokens));
}

absl::Status Train(const dist::World& world, const Settings& settings) {
  const int pipeline = settings.job.pipeline;
  if (settings.data_parallel && pipeline * *settings.data_parallel != world.size()) {
    return base::UsageError(absl::StrCat("--pipeline times --data_parallel is ",
                                         pipeline * *settings.data_parallel,
                                         ", but the launcher started ", world.size(), " ranks"));
  }
  baton::kernels::UseCachingAllocator();
  baton::kernels::ShareThreads(world.local_rank(), world.local_size(), settings.threads);
  const absl::StatusOr<Inputs> inputs = base::Catching([&] { return OpenInputs(settings); });
  ABSL_RETURN_IF_ERROR(dist::Rejoin(world.group(), inputs.status()));

  const bool first = world.rank() == 0;
  bool trained = false;
  loop::JobOptions options = JobOptionsOf(settings, *inputs);
  options.callbacks.emplace_back([&](const loop::StepReport&) {
    trained = true;
    return absl::OkStatus();
  });
  ABSL_ASSIGN_OR_RETURN(loop::Job job,
                        loop::Job::Create(world, MakeLayers(settings.model), TokenLoss,
                                          AdamW(settings.weight_decay), std::move(options)));
  if (first) DescribeData(settings, *inputs);
  const auto order = settings.shuffle ? std::optional(settings.job.seed) : std::nullopt;
  ABSL_RETURN_IF_ERROR(job.Run(Sequences(inputs->training, settings.context, order)));

  // A kill may have come between the last checkpoint and the model.
  const bool writes = first && (trained || StepOfModelFolder(job.folder()) != job.step());
  ABSL_RETURN_IF_ERROR(dist::Rejoin(
      world.group(), writes ? WriteModelFolder(settings, *inputs, job) : absl::OkStatus()));

  if (first && job.valid_loss()) {
    std::cerr << absl::StrFormat("Validation loss %.3f\n", *job.valid_loss());
  }
  if (settings.sample > 0 && trained) {
    ABSL_ASSIGN_OR_RETURN(const std::string sample, Sample(settings, *inputs, job));
    if (first) std::cerr << absl::StrCat("Sample:\n", sample, "\n\n");
  }
  if (first) {
    std::cerr << absl::StrCat("The run is in ", Printable(job.folder().string()),
                              ", and the finished model in its model/\n");
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> ReadSettings(const std::vector<std::string>& operands) {
  if (!operands.empty()) {
    return base::UsageError(absl::StrCat("unexpected argument ", Quote(operands[0]),
                                         ". Every argument is a flag, as in --data=FILE"));
  }
  ABSL_ASSIGN_OR_RETURN(Settings settings, ReadFlags());
  ABSL_RETURN_IF_ERROR(CheckStages(settings));
  ABSL_RETURN_IF_ERROR(CheckModelFolder(settings));
  return settings;
}

// Finds what it can before any rank starts, and leaves the tokens in the cache for the ranks.
absl::Status Rehearse(const Settings& settings) {
  ABSL_RETURN_IF_ERROR(CheckFitsThisMachine(settings));
  ABSL_ASSIGN_OR_RETURN(const Inputs inputs, OpenInputs(settings));
  return loop::Validate(JobOptionsOf(settings, inputs));
}

int Main(int argc, char** argv) {
  const auto operands = base::ParseCommandLine(argc, argv, kUsage);
  const absl::StatusOr<Settings> settings = base::Catching([&] { return ReadSettings(operands); });
  // Under a launcher, ranks join the job even to fail, so that only one of them says why.
  if (std::getenv("RANK") == nullptr && std::getenv("SLURM_STEP_NUM_TASKS") == nullptr) {
    const absl::Status status =
        settings.ok() ? base::Catching([&] { return Rehearse(*settings); }) : settings.status();
    if (!status.ok()) return base::Report("train", status);
  }
  if (!settings.ok()) {
    return dist::Main(argc, argv, 1, {}, [&](const dist::World&) { return settings.status(); });
  }
  return dist::Main(argc, argv, settings->job.pipeline * settings->data_parallel.value_or(1),
                    settings->world,
                    [&](const dist::World& world) { return Train(world, *settings); });
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) { return gpt::Main(argc, argv); }
