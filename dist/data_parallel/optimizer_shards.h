// Shards any optimizer's state and work across replicas (ZeRO-1). Each rank's optimizer updates
// only its share of the parameters, and the ranks then exchange the new values.
//
//   dist::OptimizerShards shards(world.group(), model->named_parameters());
//   torch::optim::Adam optimizer(shards.parameters().values());
//   ...  // Reduce the model's gradients as usual, and clear them through the model.
//   ABSL_RETURN_IF_ERROR(shards.Step([&] { optimizer.step(); }));
#ifndef BATON_DIST_DATA_PARALLEL_OPTIMIZER_SHARDS_H_
#define BATON_DIST_DATA_PARALLEL_OPTIMIZER_SHARDS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/module/values.h"

namespace baton::dist {

struct OptimizerShardsOptions {
  // Whether a large parameter may be divided by rows, which evens out the shares. Turn it off for
  // an optimizer that is not elementwise, such as one that takes a norm of each parameter.
  bool split_rows = true;
};

class OptimizerShards {
 public:
  // Divides `parameters` among the members of `group`, without communicating. Every member must
  // pass the same parameters. Frozen parameters are left out.
  OptimizerShards(Group group, const module::NamedTensors& parameters,
                  const OptimizerShardsOptions& options = {});

  // This rank's share, to give to its optimizer: views of whole parameters or of some of their
  // rows, under the parameters' names. The share may be empty.
  const module::NamedTensors& parameters() const { return shares_; }

  // Returns the row of the whole parameter at which this rank's share of it begins. Throws
  // std::out_of_range if `name` is not in `parameters()`.
  int64_t first_row(const std::string& name) const { return sources_.at(name).first_row; }

  // Gives each share its part of the gradient, calls `update`, and broadcasts the new values to
  // every rank. Every member must call this, once the gradients have been reduced.
  //
  // Returns FailedPrecondition if a parameter has been converted or replaced since construction, or
  // was frozen then and is now trained. Returns Internal if `update` throws.
  absl::Status Step(absl::FunctionRef<void()> update);

 private:
  struct Source {
    at::Tensor parameter;
    int64_t first_row;
  };

  // A parameter, and a view of the memory that it had at construction. `memory` is undefined if the
  // parameter was frozen.
  struct Original {
    std::string name;
    at::Tensor parameter;
    at::Tensor memory;
  };

  absl::Status CheckOriginals() const;

  Group group_;
  std::vector<Original> originals_;
  module::NamedTensors shares_;
  std::map<std::string, Source> sources_;
  std::vector<std::vector<at::Tensor>> by_owner_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_DATA_PARALLEL_OPTIMIZER_SHARDS_H_
