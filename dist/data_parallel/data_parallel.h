// Data parallelism for any module: each rank has a copy, and gradients are averaged during
// backward.
//
//   ABSL_ASSIGN_OR_RETURN(auto replicas, dist::DataParallel::Create(world.group(), *model));
//   optimizer.zero_grad();
//   Loss(model, first_half).backward();  // Accumulates, and reduces nothing.
//   ABSL_RETURN_IF_ERROR(replicas->Backward(Loss(model, second_half)));
//   optimizer.step();
//
// The module is not wrapped, so it is called and saved as before.
#ifndef BATON_DIST_DATA_PARALLEL_DATA_PARALLEL_H_
#define BATON_DIST_DATA_PARALLEL_DATA_PARALLEL_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "baton/dist/group.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace baton::dist {

namespace internal {
class Buckets;
}  // namespace internal

struct DataParallelOptions {
  // Gradients are reduced in flat buffers of about this size, each as soon as it is complete.
  int64_t bucket_bytes = 8 << 20;
  // Whether gradients are averaged over the ranks. If false they are summed, which suits losses
  // that are already shares of the whole batch's loss.
  bool average = true;
  // Whether each reduction also copies rank 0's buffers, such as BatchNorm's statistics, to every
  // rank.
  bool broadcast_buffers = true;
};

// Keeps the copies of one module in step across a group. Every member must make the same number of
// reductions, by `Backward` or `Reduce`. Calls can fail as any collective does (see group.h), and
// return an exception as Internal.
class DataParallel {
 public:
  // Copies rank 0's parameters and buffers to every rank. Every member of `group` must call this.
  // Returns FailedPrecondition, naming the difference, if their models or options differ.
  //
  // `module` must outlive the result, and stay on its device. Parameters may be frozen and unfrozen
  // between reductions, on all ranks alike.
  static absl::StatusOr<std::unique_ptr<DataParallel>> Create(
      const Group& group, torch::nn::Module& module, const DataParallelOptions& options = {});
  ~DataParallel();

  // Runs `loss.backward()`, and reduces all the gradients that have accumulated. A parameter that
  // only some ranks used counts as zero on the others, and one that no rank used has no gradient.
  //
  // Returns FailedPrecondition if the ranks unfroze different parameters, or if a gradient arrives
  // after its reduction has started, as when one backward pass runs inside another.
  absl::Status Backward(const at::Tensor& loss);

  // Like `Backward` without the backward pass, for a rank that has no more gradients to add.
  absl::Status Reduce();

 private:
  DataParallel(Group group, torch::nn::Module& module, const DataParallelOptions& options);

  Group group_;
  torch::nn::Module& module_;
  DataParallelOptions options_;
  std::unique_ptr<internal::Buckets> buckets_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_DATA_PARALLEL_DATA_PARALLEL_H_
