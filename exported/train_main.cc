// Trains a `torch.export` program on any layout, and writes its weights for Python.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/command_line.h"
#include "baton/base/flag_checker.h"
#include "baton/dist/coordination.h"
#include "baton/dist/main.h"
#include "baton/exported/internal/program_impl.h"
#include "baton/exported/internal/samples.h"
#include "baton/exported/program.h"
#include "baton/loop/job/flags.h"
#include "baton/loop/job/job.h"
#include "baton/loop/progress.h"
#include "baton/serialization/save.h"

ABSL_FLAG(std::string, program, "", "The file that torch.export.save wrote.");
ABSL_FLAG(std::string, data, "",
          "A safetensors or torch.save file, with a tensor for each of the program's inputs.");
ABSL_FLAG(std::string, valid_data, "", "Data to validate on, in place of --valid_fraction.");
ABSL_FLAG(std::optional<double>, valid_fraction, std::nullopt,
          "The share of the data, at its end, to validate on: 0.05.");
ABSL_FLAG(bool, shuffle, true, "Whether to take the samples in a new order in every epoch.");
ABSL_FLAG(std::string, loss, "output",
          "output if the program's first output is the loss; cross_entropy or mse if it is the "
          "prediction.");
ABSL_FLAG(std::string, target, "",
          "With --loss, the tensor of --data to compare the prediction with.");

namespace baton::exported {
namespace {

namespace fs = std::filesystem;
using internal::Samples;

constexpr char kUsage[] =
    R"(Trains a model that was exported from Python, and writes model.pt into --out.

  train --program=model.pt2 --data=train.safetensors --out=runs/a

Defaults: --epochs=3 --batch=32 --lr=1e-4, a warm-up of a tenth of the steps up to 100, and
--microbatch=8, or the whole batch for a model with batch statistics.)";

struct Flags {
  fs::path program, data, valid_data;
  double valid_fraction = 0;
  LossOptions loss;
};

absl::StatusOr<Flags> ReadFlags(const std::vector<std::string>& operands) {
  base::internal::FlagChecker check;
  check.NoOperands(operands, "--program=model.pt2");
  Flags flags = {.program = base::CallerPath(absl::GetFlag(FLAGS_program)),
                 .data = base::CallerPath(absl::GetFlag(FLAGS_data)),
                 .valid_data = base::CallerPath(absl::GetFlag(FLAGS_valid_data)),
                 .loss = {.target = absl::GetFlag(FLAGS_target)}};
  check.Require(!flags.program.empty() && !flags.data.empty(), "give a --program and its --data");
  const std::optional<double> fraction = check.Given(FLAGS_valid_fraction, 0, 0.99);
  check.Require(fraction.value_or(0) == 0 || flags.valid_data.empty(),
                "give --valid_data or --valid_fraction, not both");
  flags.valid_fraction = flags.valid_data.empty() ? fraction.value_or(0.05) : 0;
  const std::string loss = check.Choice(FLAGS_loss, {"output", "cross_entropy", "mse"});
  if (loss != "output") {
    flags.loss.kind =
        loss == "mse" ? LossOptions::Kind::kSquaredError : LossOptions::Kind::kCrossEntropy;
  }
  check.Require((loss == "output") == flags.loss.target.empty(),
                "--loss and --target go together, as in --loss=cross_entropy --target=labels");
  ABSL_RETURN_IF_ERROR(check.status());
  return flags;
}

// The microbatch never follows the layout, because dropout's masks are drawn for each.
absl::StatusOr<loop::JobFlags> ReadJobFlags(int64_t samples, bool batch_statistics) {
  loop::JobFlagDefaults defaults = {
      .epochs = 3, .microbatch = 8, .lr = 1e-4, .epoch_samples = samples};
  ABSL_ASSIGN_OR_RETURN(const loop::JobFlags flags, loop::ReadJobFlags(defaults));
  defaults.microbatch =
      batch_statistics ? flags.job.batch : std::min(defaults.microbatch, flags.job.batch);
  return loop::ReadJobFlags(defaults);
}

// Returns a fingerprint of what a checkpoint does not hold: the operators, their numbers, and the
// constant tensors. It stays the same when a model is exported again, with other paths and other
// initial weights.
absl::StatusOr<std::string> DescribeGraph(const internal::Model& model) {
  std::string text;
  for (const internal::Node& node : model.graph.nodes) {
    absl::StrAppend(&text, node.name, " ");
    for (const internal::Argument& argument : node.arguments) {
      const c10::IValue& value = argument.constant;
      if (value.isDouble()) absl::StrAppend(&text, value.toDouble(), " ");
      if (value.isInt()) absl::StrAppend(&text, value.toInt(), " ");
      if (value.isTensor() && value.toTensor().defined())
        absl::StrAppend(&text, c10::str(c10::IValue(value.toTensor().item())), " ");
    }
  }
  for (const internal::State& state : model.state) {
    absl::StrAppend(&text, state.names[0], state.tensor.ToString());
    if (state.kind != internal::State::Kind::kConstant) continue;
    ABSL_ASSIGN_OR_RETURN(const uint32_t crc, state.tensor.Crc32());
    absl::StrAppend(&text, crc);
  }
  return absl::StrFormat("%d nodes with checksum %08x", model.graph.nodes.size(),
                         static_cast<uint32_t>(absl::ComputeCrc32c(text)));
}

absl::Status CheckTrainable(const internal::Model& model) {
  bool trainable = false;
  for (const internal::State& state : model.state) {
    if (state.kind != internal::State::Kind::kParameter || !state.tensor.requires_grad()) continue;
    trainable = true;
    if (!c10::isComplexType(state.tensor.dtype())) continue;
    return absl::UnimplementedError(
        absl::StrCat("the parameter '", state.names[0],
                     "' is complex, and the optimizers take only real ones. Store it as "
                     "torch.view_as_real gives it, and call view_as_complex in forward"));
  }
  if (trainable) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the program has no parameter to train. Set requires_grad on some, and export it again");
}

absl::Status CheckSparesOtherFiles(const fs::path& out, const Flags& flags) {
  std::error_code absent;
  const fs::path model = out / "model.pt";
  const auto is_model = [&](const fs::path& path) { return fs::equivalent(model, path, absent); };
  const bool resumes =
      fs::exists(out / "checkpoints", absent) && !fs::is_empty(out / "checkpoints", absent);
  if (out.empty() || !fs::exists(model, absent) ||
      (resumes && !is_model(flags.data) && !is_model(flags.valid_data))) {
    return absl::OkStatus();
  }
  return base::UsageError(
      absl::StrCat("the run would replace ", model.string(),
                   ", which it did not write. Move it, or choose another --out"));
}

void Announce(const Program& program, const loop::JobOptions& job, int64_t training,
              int64_t validation) {
  loop::PrintLine(
      absl::StrCat("Data: ", training, " samples to train on and ", validation, " to validate on"));
  loop::PrintLine(absl::StrCat("Using --precision=", job.precision, " --batch=", job.batch,
                               " --microbatch=", job.microbatch));
  for (const std::string& warning : program.warnings()) loop::PrintLine("Warning: " + warning);
  if (program.impl().read->modes.batch_statistics && job.microbatch < job.batch) {
    loop::PrintLine("Note: batch norm takes its statistics over each microbatch.");
  }
}

absl::Status Train(const dist::World& world, const Flags& flags) {
  const bool first = world.rank() == 0;
  ABSL_ASSIGN_OR_RETURN(const Program opened, Program::Open(flags.program));
  ABSL_ASSIGN_OR_RETURN(const Program program, opened.WithLoss(flags.loss));
  const internal::Model& model = *program.impl().read;
  ABSL_RETURN_IF_ERROR(internal::CheckBatchIsDynamic(program, 1));
  ABSL_RETURN_IF_ERROR(CheckTrainable(model));
  ABSL_ASSIGN_OR_RETURN(const std::string graph, DescribeGraph(model));
  ABSL_ASSIGN_OR_RETURN(Samples training, Samples::Open(program, flags.data));
  Samples validation = training.TakeLast(
      static_cast<int64_t>(flags.valid_fraction * static_cast<double>(training.size()) + 1e-9));
  if (!flags.valid_data.empty()) {
    ABSL_ASSIGN_OR_RETURN(validation, Samples::Open(program, flags.valid_data));
  }
  ABSL_ASSIGN_OR_RETURN(loop::JobFlags job_flags,
                        ReadJobFlags(training.size(), model.modes.batch_statistics));
  ABSL_RETURN_IF_ERROR(job_flags.SetUpRank(world));
  loop::JobOptions& options = job_flags.job;
  ABSL_RETURN_IF_ERROR(
      internal::CheckBatchIsDynamic(program, std::min(options.microbatch, options.batch)));
  std::string data;
  ABSL_RETURN_IF_ERROR(dist::RankZeroFirst(world.group(), [&]() -> absl::Status {
    if (!first) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(data, training.Describe());
    return CheckSparesOtherFiles(options.out, flags);
  }));
  ABSL_ASSIGN_OR_RETURN(data, world.group().BroadcastBytes(data, 0));

  const bool shuffle = absl::GetFlag(FLAGS_shuffle);
  options.inputs.clear();
  options.unit = "items";
  options.settings = {{"program", graph},
                      {"data", data},
                      {"loss", absl::StrCat(absl::GetFlag(FLAGS_loss), " ", flags.loss.target)},
                      {"shuffle", shuffle ? "true" : "false"}};
  ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, program.layers(), Loss,
                                                    job_flags.make_optimizer, options));
  if (first) Announce(program, options, training.size(), validation.size());
  const auto next_batch = [&] {
    const int64_t left = options.samples - job.samples();
    return std::pair(job.samples(),
                     job.samples() + (left > 0 ? std::min(left, options.batch) : options.batch));
  };
  ABSL_ASSIGN_OR_RETURN(const loop::Data valid, validation.ForValidation());
  ABSL_RETURN_IF_ERROR(job.Run(
      training.ForTraining(shuffle ? std::optional(options.seed) : std::nullopt, next_batch),
      valid));

  return dist::RankZeroFirst(world.group(), [&]() -> absl::Status {
    if (!first) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const serialization::Value trained, job.OpenWeights());
    ABSL_RETURN_IF_ERROR(
        serialization::Save(program.StateDict(trained), job.folder() / "model.pt"));
    if (job.valid_loss() && !job.best_value())
      loop::PrintLine(absl::StrFormat("Validation loss %.3f", *job.valid_loss()));
    loop::PrintLine(
        absl::StrCat("The run is in ", job.folder().string(), ", and the weights in its model.pt"));
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace baton::exported

int main(int argc, char** argv) {
  namespace exported = baton::exported;
  const auto flags =
      exported::ReadFlags(baton::base::ParseCommandLine(argc, argv, exported::kUsage));
  const auto early = flags.ok() ? exported::ReadJobFlags(/*samples=*/1, false) : flags.status();
  if (!early.ok()) return baton::base::Report("train", early.status());
  return baton::dist::Main(
      argc, argv, early->processes(), early->world,
      [&](const baton::dist::World& world) { return exported::Train(world, *flags); });
}
