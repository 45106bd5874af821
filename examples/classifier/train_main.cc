// Trains a convolutional network on several processes. After Ctrl-C, the same command resumes.
#include <torch/torch.h>

#include <iostream>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/dist/data_parallel/data_parallel.h"
#include "baton/dist/main.h"
#include "baton/examples/classifier/digits.h"
#include "baton/examples/classifier/snapshot.h"
#include "baton/loop/optimizer_state.h"
#include "baton/loop/supervised.h"

ABSL_FLAG(std::string, data, "", "A folder with MNIST's four files. Default: generated images.");
ABSL_FLAG(std::string, out, "runs/classifier", "The run's folder. The same one again resumes it.");
ABSL_FLAG(int64_t, epochs, 3, "Passes over the training images.");
ABSL_FLAG(int64_t, batch, 64, "Images for each update, over all processes.");
ABSL_FLAG(int, data_parallel, 2, "Processes.");

namespace baton::classifier {
namespace {

namespace nn = torch::nn;

// This rank's part of each batch of `order`. A batch of fewer than `least` images is left out.
loop::Loader<torch::data::Example<>> Batches(const Digits& digits, const at::Tensor& order,
                                             int least, const dist::World& world) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& batch : order.split(absl::GetFlag(FLAGS_batch))) {
    if (batch.size(0) < least) continue;
    parts.push_back(batch.tensor_split(world.size())[world.rank()]);
  }
  return std::move(parts) | std::views::transform([&digits](const at::Tensor& part) {
           return torch::data::Example<>(digits.images.index({part}) / 255,
                                         digits.labels.index({part}));
         });
}

absl::Status Train(const dist::World& world) {
  const loop::StopSignals signals;  // From here on, Ctrl-C waits for a place to save.
  const bool first = world.rank() == 0;
  const auto data = base::CallerPath(absl::GetFlag(FLAGS_data));
  const auto out = base::CallerPath(absl::GetFlag(FLAGS_out));
  if (first && data.empty()) std::cerr << "No --data was given, so the images are generated.\n";
  ABSL_ASSIGN_OR_RETURN(const Digits train,
                        data.empty() ? GenerateDigits(8192, 1) : ReadDigits(data, "train"));
  ABSL_ASSIGN_OR_RETURN(const Digits valid,
                        data.empty() ? GenerateDigits(1024, 2) : ReadDigits(data, "t10k"));

  torch::manual_seed(0);
  nn::Sequential model(nn::Conv2d(1, 8, 5), nn::BatchNorm2d(8), nn::ReLU(), nn::MaxPool2d(2),
                       nn::Conv2d(8, 16, 5), nn::BatchNorm2d(16), nn::ReLU(), nn::MaxPool2d(2),
                       nn::Flatten(), nn::Linear(16 * 4 * 4, 10));
  model->to(world.device());
  const std::string settings =
      absl::StrCat(Describe(train), ", --batch=", absl::GetFlag(FLAGS_batch));
  ABSL_ASSIGN_OR_RETURN(const Snapshot resumed, Restore(out / "last.pt", settings, *model));
  const bool finished = resumed.position.epochs >= absl::GetFlag(FLAGS_epochs);
  if (first && resumed.step > 0) {
    std::cerr << (finished ? "Already finished at step " : "Resuming after step ") << resumed.step
              << ".\n";
  }
  if (finished) return absl::OkStatus();

  ABSL_ASSIGN_OR_RETURN(
      const auto tracker,
      loop::Tracker::Create({.folder = first ? out : "", .step = resumed.step, .console = first}));
  ABSL_ASSIGN_OR_RETURN(const auto replicas, dist::DataParallel::Create(world.group(), *model));
  loop::Accuracy accuracy;
  const auto loss = [&](const at::Tensor& scores, const at::Tensor& labels) {
    accuracy.Add(scores, labels);
    return nn::functional::cross_entropy(scores, labels);
  };
  const loop::SupervisedOptions options{
      .device = world.device(),
      .backward = [&](const at::Tensor& share) { return replicas->Backward(share); },
      .reduce = [&](const at::Tensor& sums) { return world.group().AllReduce(sums); }};
  ABSL_ASSIGN_OR_RETURN(const auto step, loop::Supervised::Create(*tracker, model, loss, options));
  const auto parameters = model->named_parameters();
  ABSL_RETURN_IF_ERROR(loop::SetOptimizerStates(step->optimizer(), parameters, resumed.optimizer));

  const auto save = [&](const loop::TrainerPosition& position) -> absl::Status {
    if (!first) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const auto states, loop::OptimizerStates(step->optimizer(), parameters));
    return Save({settings, tracker->step(), position, states}, *model, out / "last.pt");
  };
  loop::Trainer<torch::data::Example<>> trainer = step->MakeTrainer(
      {.epochs = absl::GetFlag(FLAGS_epochs),
       .start = resumed.position,
       .metrics = {&accuracy},
       .start_epoch =
           [&](int64_t epoch) {
             torch::manual_seed(epoch);  // Every rank, and a resumed run, shuffles alike.
             const at::Tensor order = torch::randperm(train.labels.size(0));
             trainer.SetTrainingData(Batches(train, order, world.size(), world));
             return absl::OkStatus();
           },
       .end_epoch = [&](int64_t /*epoch*/) { return save(trainer.position()); }});
  trainer.SetValidationData(
      Batches(valid, torch::arange(valid.labels.size(0)), world.rank() + 1, world));
  absl::Status status = trainer.Run();
  if (absl::IsCancelled(status)) {
    ABSL_RETURN_IF_ERROR(save(trainer.position()));
  }
  return status;
}

}  // namespace
}  // namespace baton::classifier

int main(int argc, char** argv) {
  namespace base = baton::base;
  const auto operands = base::ParseCommandLine(argc, argv, "Trains a classifier of digits.");
  const int processes = absl::GetFlag(FLAGS_data_parallel);
  if (!operands.empty() || absl::GetFlag(FLAGS_out).empty() || absl::GetFlag(FLAGS_epochs) < 1 ||
      processes < 1 || absl::GetFlag(FLAGS_batch) < processes) {
    return base::Report("train",
                        base::UsageError("give only flags: an --out, --epochs of at least 1, "
                                         "and --data_parallel from 1 to --batch"));
  }
  return baton::dist::Main(argc, argv, processes, {}, baton::classifier::Train);
}
