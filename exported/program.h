// A model that `torch.export` saved, to train from C++: as a layer list, or as an ordinary module.
//
//   ABSL_ASSIGN_OR_RETURN(const auto opened, exported::Program::Open("model.pt2"));
//   ABSL_ASSIGN_OR_RETURN(const auto program, opened.WithLoss());
//   ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, program.layers(), exported::Loss,
//                                                     make_optimizer, {.pipeline = 2, .inputs =
//                                                     {}}));
//
// The file is data: none of its Python is run, and only ATen's tensor operators are called.
#ifndef BATON_EXPORTED_PROGRAM_H_
#define BATON_EXPORTED_PROGRAM_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/module/layers.h"
#include "baton/serialization/value.h"

namespace baton::exported {

// Tensors under the names of a program's inputs, with the samples along dimension 0.
using Inputs = std::map<std::string, at::Tensor>;

// A whole program. Its parameters and buffers have their Python names, a tied one just one of them.
// `eval` turns off dropout and changes to buffers.
class Module : public virtual torch::nn::Module {
 public:
  // The outputs in Python's order, with None as an undefined tensor. Throws if an input is missing.
  virtual std::vector<at::Tensor> forward(const Inputs& inputs) = 0;
};

struct LossOptions {
  enum class Kind : uint8_t { kFirstOutput, kCrossEntropy, kSquaredError };

  // Either the first output is the loss, or it is the prediction for one of these.
  Kind kind = Kind::kFirstOutput;
  // The input that the prediction is compared with. It need not be one of the program's own.
  std::string target = {};
};

// Immutable, and cheap to copy. It keeps its file open, and reads weights only to make modules.
class Program {
 public:
  // Errors name the file, and say what to do in Python. One lists every operator that cannot be
  // run.
  static absl::StatusOr<Program> Open(const std::filesystem::path& path);

  // The same program, with the outputs that `Loss` takes: a sum and a weight, which add up over
  // microbatches to the whole batch's loss. Fails if the first output does not fit `options`.
  absl::StatusOr<Program> WithLoss(const LossOptions& options = {}) const;

  // In the order of Python's arguments.
  std::vector<std::string> inputs() const;

  // What the user should know before training: that it was exported in evaluation mode, say.
  std::vector<std::string> warnings() const;

  // Cut at the model's own blocks. The layers read the inputs as named values, and the last gives
  // the outputs as positional ones.
  module::Layers layers() const;

  absl::StatusOr<std::shared_ptr<Module>> MakeModule() const;

  // `batch`, ready to be cut into microbatches. Unless the loss is one cross-entropy or plain
  // means, it needs the whole batch's counts as a further input, which this adds.
  absl::StatusOr<Inputs> WithCounts(Inputs batch) const;

  // What Python's `load_state_dict` takes strictly, from a dict of trained tensors such as
  // `Job::OpenWeights` or `serialization::StateOf` gives. Those that it lacks are the file's.
  serialization::Value StateDict(const serialization::Value& trained) const;

  struct Impl;
  // For Baton's own tools.
  const Impl& impl() const { return *impl_; }

 private:
  explicit Program(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

// The loss function for the layers of a program `WithLoss`. Where that is one cross-entropy over
// fewer than 1,024 classes, it has the metric "accuracy".
dist::Loss Loss(const module::Values& outputs);

}  // namespace baton::exported

#endif  // BATON_EXPORTED_PROGRAM_H_
