// The classifier's whole state in one file, which `torch.load` opens too.
#ifndef BATON_EXAMPLES_CLASSIFIER_SNAPSHOT_H_
#define BATON_EXAMPLES_CLASSIFIER_SNAPSHOT_H_

#include <torch/nn/module.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "baton/loop/trainer.h"
#include "baton/module/values.h"

namespace baton::classifier {

struct Snapshot {
  std::string settings;  // What a resumed run must have in common with the saved one.
  int64_t step = 0;
  loop::TrainerPosition position;
  module::NamedTensors optimizer = module::NamedTensors();
};

absl::Status Save(const Snapshot& snapshot, const torch::nn::Module& model,
                  const std::filesystem::path& path);

// Loads `model` and returns the rest. Without a file at `path`, that is a run's start.
absl::StatusOr<Snapshot> Restore(const std::filesystem::path& path, const std::string& settings,
                                 torch::nn::Module& model);

}  // namespace baton::classifier

#endif  // BATON_EXAMPLES_CLASSIFIER_SNAPSHOT_H_
