#include "baton/dist/pipeline/internal/sharded_parameter.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "baton/module/internal/extent.h"

namespace baton::dist::internal {
namespace {

// Shorter vectors, such as biases and the scales of norms, stay whole and share a bucket.
constexpr int64_t kShortestVector = 1 << 16;

void Free(const at::Tensor& tensor) {
  tensor.storage().set_data_ptr_noswap(c10::DataPtr(nullptr, tensor.device()));
  tensor.storage().set_nbytes(0);
}

void Allocate(const at::Tensor& tensor) {
  if (tensor.storage().nbytes() > 0) return;
  const at::Tensor fresh = at::empty(tensor.sizes(), tensor.options());
  tensor.storage().set_data_ptr_noswap(fresh.storage().set_data_ptr(c10::DataPtr()));
  tensor.storage().set_nbytes(fresh.storage().nbytes());
}

}  // namespace

bool ShardedParameter::CanShard(const std::vector<at::Tensor>& handles, int replicas) {
  const at::Tensor& tensor = handles.front();
  return tensor.defined() && tensor.layout() == at::kStrided && tensor.is_floating_point() &&
         tensor.numel() >= (tensor.dim() > 1 ? 1 : kShortestVector) && tensor.size(0) >= replicas &&
         tensor.is_contiguous() && tensor.storage().use_count() == handles.size();
}

ShardedParameter::ShardedParameter(std::string name, std::vector<at::Tensor> handles,
                                   Group replicas, bool stays_whole)
    : name_(std::move(name)),
      handles_(std::move(handles)),
      replicas_(std::move(replicas)),
      stays_whole_(stays_whole),
      whole_(tensor().variable_data()),
      rows_(replicas_.RowsOf(whole_, replicas_.rank())),
      nothing_(at::empty({0}, whole_.options())) {
  // The sink keeps autograd's accumulator, which must be made while the parameter has its shape.
  const bool trains = tensor().requires_grad();
  sink_ = std::make_unique<module::GradientSink>(tensor().requires_grad_());
  tensor().requires_grad_(trains);
  Free(sink_->buffer());

  const auto extent = module::internal::ExtentOf(tensor()).Rows(
      whole_.size(0) * replicas_.rank() / replicas_.size(), rows_.size(0));
  for (const at::Tensor& handle : handles_) module::internal::SetExtent(handle, extent);
  if (!stays_whole_) {
    rows_ = rows_.clone();
    whole_ = at::empty_like(whole_);
    Free(whole_);
  }
  Show(rows_);
}

void ShardedParameter::Show(const at::Tensor& data) const {
  for (const at::Tensor& handle : handles_) handle.set_data(data);
}

void ShardedParameter::Begin(bool training) {
  TORCH_CHECK(tensor().sizes() == rows_.sizes() && tensor().options().type_equal(rows_.options()),
              "the shard of '", name_, "' was given another shape or type");
  rows_ = tensor().variable_data();
  gathered_ = false;
  Hide();
  if (!training) return;
  tensor().mutable_grad().reset();
  reduced_ = used_ = false;
}

void ShardedParameter::Prefetch() {
  if (std::exchange(gathered_, true)) return;
  Allocate(whole_);
  const at::Tensor own = replicas_.RowsOf(whole_, replicas_.rank());
  if (own.const_data_ptr() != rows_.const_data_ptr()) own.copy_(rows_);
  gather_ = replicas_.AllGatherRowsAsync(whole_);
}

absl::Status ShardedParameter::Use(bool backward) {
  ABSL_RETURN_IF_ERROR(gather_.Wait());
  Show(whole_);
  if (backward && tensor().requires_grad()) Allocate(sink_->buffer());
  return absl::OkStatus();
}

void ShardedParameter::Release() {
  if (stays_whole_) return;
  Free(whole_);
  gathered_ = false;
}

void ShardedParameter::StartReduction() {
  if (tensor().grad().defined()) {
    used_ = true;
  } else {
    sink_->buffer().zero_();
  }
  tensor().mutable_grad().reset();
  reduction_ = replicas_.ReduceScatterRowsAsync(sink_->buffer());
}

absl::Status ShardedParameter::FinishReduction() {
  ABSL_RETURN_IF_ERROR(reduction_.Wait());
  if (!gradient_.defined()) gradient_ = at::empty(rows_.sizes(), rows_.options());
  const at::Tensor sum = replicas_.RowsOf(sink_->buffer(), replicas_.rank());
  std::exchange(reduced_, true) ? gradient_.add_(sum) : gradient_.copy_(sum);
  Free(sink_->buffer());
  return absl::OkStatus();
}

}  // namespace baton::dist::internal
