// Loads a model that `torch.export` saved, to train it from C++: as a layer list, or as an ordinary
// module.
//
//   ABSL_ASSIGN_OR_RETURN(const auto opened, exported::Program::Open("model.pt2"));
//   ABSL_ASSIGN_OR_RETURN(const auto program, opened.WithLoss());
//   const loop::JobOptions options = {.pipeline = 2, .inputs = {}};  // Inputs are read by name.
//   ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, program.layers(), exported::Loss,
//                                                     make_optimizer, options));
//
// The file is data: none of its Python is run, and only ATen's tensor operators are called.
// internal/cuts.h explains how the graph is cut into layers and run.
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

// A whole program as one module. Its parameters and buffers have their Python names, and a tied
// parameter has just one of its names. `eval` turns off dropout and changes to buffers.
class Module : public virtual torch::nn::Module {
 public:
  // Runs the program, and returns its outputs in Python's order, with None as an undefined tensor.
  // Throws if an input is missing or an operator fails.
  virtual std::vector<at::Tensor> forward(const Inputs& inputs) = 0;
};

// How `Program::WithLoss` gets a loss from the program's first output.
struct LossOptions {
  enum class Kind : uint8_t { kFirstOutput, kCrossEntropy, kSquaredError };

  // With `kFirstOutput`, the first output is the loss. Otherwise it is the prediction, whose
  // cross-entropy or mean squared error against `target` is the loss.
  Kind kind = Kind::kFirstOutput;
  // The name of the input that the prediction is compared with. It need not be one of the program's
  // own inputs. It must be empty for `kFirstOutput`, and only then.
  std::string target = {};
};

// An exported graph and its weights. A `Program` is immutable and cheap to copy. It keeps its file
// open, and reads weights only to make modules.
class Program {
 public:
  // Reads a file that `torch.export.save` wrote. Errors name the file, and say what to do in
  // Python:
  // - invalid argument if the file is not an exported program, or is in an old archive format;
  // - failed precondition if its schema has another major version, or its weights have no data;
  // - unimplemented if it has operators that cannot be run, all of which are listed, or an input
  //   that is not a tensor, a weight that is not a plain dense tensor, an unsupported kind of
  //   output, or a forward pass that changes a parameter;
  // - data loss if its graph is malformed;
  // - those of reading the file.
  static absl::StatusOr<Program> Open(const std::filesystem::path& path);

  // Returns this program with the outputs that `Loss` takes: a sum and a weight, which add up over
  // microbatches to give the whole batch's loss. Where that is only approximate, `warnings` says
  // so. A second call replaces the loss of the first.
  //
  // Errors: invalid argument if `kind` and `target` do not go together, or if the first output
  // should be the loss but is not one number; internal if it should be a prediction but has no
  // dimensions.
  absl::StatusOr<Program> WithLoss(const LossOptions& options = {}) const;

  // Returns the names of the inputs, in the order of Python's arguments. A target that `WithLoss`
  // added comes last.
  std::vector<std::string> inputs() const;

  // Returns messages that the user should see before training, such as that the program was
  // exported in evaluation mode.
  std::vector<std::string> warnings() const;

  // Returns the program as a layer list, cut at the model's own blocks. The layers read the inputs
  // as named values, and the last layer gives the outputs as positional values. A layer's factory
  // reads that layer's weights from the file, and throws if it cannot.
  module::Layers layers() const;

  // Reads the weights, and returns the whole program as one module on the CPU. Returns an internal
  // error if a tensor cannot be read.
  absl::StatusOr<std::shared_ptr<Module>> MakeModule() const;

  // Returns `batch`, ready to be cut into microbatches. Some losses need counts over the whole
  // batch, such as the sum of a mask, as a further input, which this adds. A loss that is one
  // cross-entropy, or is made of plain means, needs none, and `batch` is returned unchanged. Call
  // this on the result of `WithLoss`. Returns an internal error if the counts need an input that is
  // missing, or cannot be computed.
  absl::StatusOr<Inputs> WithCounts(Inputs batch) const;

  // Returns a state dict that Python's `load_state_dict` accepts in strict mode. `trained` is a
  // dict of tensors, such as `Job::OpenWeights` or `serialization::StateOf` gives. Tensors that it
  // lacks are taken from the program's file.
  serialization::Value StateDict(const serialization::Value& trained) const;

  struct Impl;
  // For Baton's own tools.
  const Impl& impl() const { return *impl_; }

 private:
  explicit Program(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

// The loss function for the layers of a program that `WithLoss` returned. If the loss is one
// cross-entropy over fewer than 1,024 classes, the result has the metric "accuracy". Throws if the
// number of outputs is not one that `WithLoss` gives.
dist::Loss Loss(const module::Values& outputs);

}  // namespace baton::exported

#endif  // BATON_EXPORTED_PROGRAM_H_
