#include "baton/dist/data_parallel/data_parallel.h"

#include <torch/nn/module.h>

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "baton/base/errors.h"
#include "baton/dist/coordination.h"
#include "baton/dist/data_parallel/internal/buckets.h"
#include "baton/dist/data_parallel/internal/replicate.h"

namespace baton::dist {
namespace {

// Keeps only the first name of each tensor, since a module may register one under several names.
module::NamedTensors Distinct(const module::NamedTensors& tensors) {
  module::NamedTensors distinct;
  std::set<const c10::TensorImpl*> seen;
  for (const auto& item : tensors) {
    if (seen.insert(item->unsafeGetTensorImpl()).second) distinct.insert(item.key(), item.value());
  }
  return distinct;
}

}  // namespace

DataParallel::DataParallel(Group group, torch::nn::Module& module,
                           const DataParallelOptions& options)
    : group_(std::move(group)),
      module_(module),
      options_(options),
      buckets_(std::make_unique<internal::Buckets>(group_, Distinct(module.named_parameters()),
                                                   options.bucket_bytes)) {}

DataParallel::~DataParallel() = default;

absl::StatusOr<std::unique_ptr<DataParallel>> DataParallel::Create(
    const Group& group, torch::nn::Module& module, const DataParallelOptions& options) {
  return base::Catching([&]() -> absl::StatusOr<std::unique_ptr<DataParallel>> {
    module::NamedTensors state = Distinct(module.named_parameters());
    state.update(module.named_buffers());
    std::map<std::string, std::string> settings = internal::DescribeTensors(state);
    settings["the reduction"] =
        c10::str(options.average ? "a mean" : "a sum", " in buckets of ", options.bucket_bytes,
                 " bytes", options.broadcast_buffers ? ", with buffers" : "");
    ABSL_RETURN_IF_ERROR(CheckAgreement(group, settings));
    ABSL_RETURN_IF_ERROR(internal::Replicate(group, {state.values()}));
    return absl::WrapUnique(new DataParallel(group, module, options));
  });
}

absl::Status DataParallel::Backward(const at::Tensor& loss) {
  ABSL_RETURN_IF_ERROR(base::Catching([&] {
    buckets_->Begin();
    for (int index = 0; index < buckets_->size(); ++index) buckets_->Arm(index);
    if (loss.requires_grad()) loss.backward();
  }));
  return Reduce();
}

absl::Status DataParallel::Reduce() {
  return base::Catching([&]() -> absl::Status {
    buckets_->Begin();
    ABSL_RETURN_IF_ERROR(buckets_->Finish());
    if (group_.size() == 1) return absl::OkStatus();
    if (options_.average) buckets_->Scale(1.0 / group_.size());
    if (!options_.broadcast_buffers) return absl::OkStatus();
    // A graph that still awaits its backward pass may have saved a buffer, as BatchNorm's does, so
    // the buffers' versions must stay as they are.
    std::vector<at::Tensor> buffers = module_.buffers();
    for (at::Tensor& buffer : buffers) {
      if (buffer.defined()) buffer = buffer.variable_data();
    }
    return internal::Replicate(group_, {buffers});
  });
}

}  // namespace baton::dist
