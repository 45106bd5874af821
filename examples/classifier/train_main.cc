// Trains a convolutional network on any layout, and writes the most accurate one to "model.pt".
//
//   train --data=mnist --epochs=50 --patience=3 --pipeline=2 --data_parallel=2
#include <torch/torch.h>

#include <iostream>
#include <string>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "baton/base/command_line.h"
#include "baton/dist/coordination.h"
#include "baton/dist/main.h"
#include "baton/examples/classifier/digits.h"
#include "baton/examples/classifier/last_pt.h"
#include "baton/loop/job/flags.h"
#include "baton/loop/job/job.h"
#include "baton/module/sequential.h"

ABSL_FLAG(std::string, data, "", "A folder with MNIST's four files. Default: generated images.");

namespace baton::classifier {
namespace {

namespace nn = torch::nn;

absl::StatusOr<loop::JobFlags> ReadFlags(int64_t images) {
  return loop::ReadJobFlags({.epochs = 3,
                             .batch = 64,
                             .microbatch = 16,
                             .warmup = 0,
                             .epoch_samples = images,
                             .data_parallel = 2,
                             .lr_schedule = "constant",
                             .weight_decay = 0,
                             .clip = 0,
                             .out = "runs/classifier",
                             .keep_best = "valid_accuracy"});
}

dist::Loss CrossEntropy(const module::Values& out) {
  const at::Tensor scores = out.positional[0], labels = out.named.at("label");
  return {.sum = at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum),
          .weight = static_cast<double>(labels.numel()),
          .metrics = {{"accuracy", scores.argmax(1).eq(labels).sum()}}};
}

absl::Status Train(const dist::World& world) {
  const auto data = base::CallerPath(absl::GetFlag(FLAGS_data));
  if (world.rank() == 0 && data.empty()) std::cerr << "With no --data, the images are generated.\n";
  ABSL_ASSIGN_OR_RETURN(const Digits train,
                        data.empty() ? GenerateDigits(8192, 1) : ReadDigits(data, "train"));
  ABSL_ASSIGN_OR_RETURN(const Digits valid,
                        data.empty() ? GenerateDigits(1024, 2) : ReadDigits(data, "t10k"));
  ABSL_ASSIGN_OR_RETURN(loop::JobFlags flags, ReadFlags(train.labels.size(0)));
  ABSL_RETURN_IF_ERROR(flags.SetUpRank(world));
  ABSL_RETURN_IF_ERROR(
      dist::RankZeroFirst(world.group(), [&] { return ConvertLastPt(flags.job.out, train); }));
  flags.job.settings = {{"images", Describe(train)}};
  flags.job.unit = "images";

  torch::manual_seed(flags.job.seed);
  const nn::Sequential model(nn::Conv2d(1, 8, 5), nn::BatchNorm2d(8), nn::ReLU(), nn::MaxPool2d(2),
                             nn::Conv2d(8, 16, 5), nn::BatchNorm2d(16), nn::ReLU(),
                             nn::MaxPool2d(2), nn::Flatten(), nn::Linear(16 * 4 * 4, 10));
  ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, module::FromSequential(model),
                                                    CrossEntropy, flags.make_optimizer, flags.job));
  ABSL_RETURN_IF_ERROR(job.Run(
      loop::TensorData({{"input", train.images / 255}, {"label", train.labels}}, flags.job.seed),
      loop::TensorData({{"input", valid.images / 255}, {"label", valid.labels}})));
  return job.Export(job.folder() / "model.pt");
}

}  // namespace
}  // namespace baton::classifier

int main(int argc, char** argv) {
  namespace base = baton::base;
  const auto operands = base::ParseCommandLine(argc, argv, "Trains a classifier of digits.");
  if (!operands.empty()) return base::Report("train", base::UsageError("give only flags"));
  const auto flags = baton::classifier::ReadFlags(/*images=*/1);
  if (!flags.ok()) return base::Report("train", flags.status());
  return baton::dist::Main(argc, argv, flags->processes(), flags->world, baton::classifier::Train);
}
