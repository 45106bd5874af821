// A range of a program's nodes as a module, with the tensors that they use.
#ifndef BATON_EXPORTED_INTERNAL_BLOCK_H_
#define BATON_EXPORTED_INTERNAL_BLOCK_H_

#include <torch/nn/module.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "baton/exported/internal/cuts.h"
#include "baton/exported/internal/model.h"

namespace baton::exported::internal {

// Returns the name of the value that carries `slot` between layers, or from the user.
std::string ValueName(const Model& model, int slot);

class Block : public virtual torch::nn::Module {
 public:
  // Reads the segment's tensors from the file, or throws. `last` says whether the graph ends with
  // this segment.
  Block(std::shared_ptr<const Model> model, Segment segment, bool last);

  // Runs the nodes on the values of the segment's `reads`. Returns the values of its `writes`, or
  // for the last segment the graph's outputs. A size or other number travels as a tensor on the
  // CPU, and None as an undefined tensor.
  std::vector<at::Tensor> Run(const std::vector<at::Tensor>& reads);

  // Like `Run`, but takes the user's inputs by name. Only for a segment that is the whole graph.
  std::vector<at::Tensor> RunWhole(const std::map<std::string, at::Tensor>& inputs);

  void to(torch::Device device, torch::Dtype dtype, bool non_blocking) override;
  void to(torch::Device device, bool non_blocking) override;
  using torch::nn::Module::to;
  void pretty_print(std::ostream& out) const override;

 private:
  void Register(const std::string& name, const State& state, const at::Tensor& tensor);
  void MoveCopies(torch::Device device);

  const std::shared_ptr<const Model> model_;
  const Segment segment_;
  const bool last_;
  std::vector<at::Tensor> held_;  // One tensor for each entry of `segment_.held`.
  std::vector<at::Tensor> statistics_;
  c10::Device device_ = c10::kCPU;
};

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_BLOCK_H_
