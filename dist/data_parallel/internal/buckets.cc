#include "baton/dist/data_parallel/internal/buckets.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/dist/coordination.h"
#include "baton/module/internal/gradient_norm.h"

namespace baton::dist::internal {
namespace {

int64_t Aligned(int64_t elements) { return (elements + 15) / 16 * 16; }

}  // namespace

Buckets::Buckets(Group group, const module::NamedTensors& parameters, int64_t bucket_bytes,
                 bool tied)
    : group_(std::move(group)), bucket_bytes_(bucket_bytes), tied_(tied) {
  for (const auto& item : parameters) {
    if (!item->defined()) continue;
    parameters_.insert(item.key(), item.value());
    included_.push_back(item->requires_grad());
  }
  Build();
}

bool Buckets::Begin() {
  if (std::exchange(begun_, true)) return false;
  hashes_.reset();
  if (!tied_ && slots_.size() == parameters_.size()) return false;
  bool grew = false;
  uint32_t hash = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!included_[i] && parameters_[i]->requires_grad()) included_[i] = grew = true;
    hash = hash * 16'777'619 + (Trains(i) ? 2 : 1);
  }
  if (grew) Build();
  if (group_.size() > 1) {
    hashes_ = at::tensor({int64_t{hash}, -int64_t{hash}});
    hashing_ = group_.AllReduceAsync(hashes_, Reduction::kMax);
  }
  return grew;
}

bool Buckets::Trains(size_t parameter) const {
  return tied_ ? parameters_[parameter]->requires_grad() : included_[parameter];
}

bool Buckets::MembersAgree() {
  if (!hashes_.defined()) return true;
  const int64_t* hashes = hashes_.const_data_ptr<int64_t>();
  return hashing_.Wait().ok() && hashes[0] == -hashes[1];
}

void Buckets::Build() {
  slots_.clear();
  buckets_.clear();
  std::vector<const module::NamedTensors::Item*> pending;
  int64_t bytes = 0;
  for (size_t i = parameters_.size(); i-- > 0;) {
    if (!included_[i]) continue;
    const at::Tensor& parameter = parameters_[i].value();
    if (!pending.empty() && (bytes + static_cast<int64_t>(parameter.nbytes()) > bucket_bytes_ ||
                             parameter.dtype() != pending[0]->value().dtype() ||
                             parameter.device() != pending[0]->value().device())) {
      AddBucket(std::exchange(pending, {}));
      bytes = 0;
    }
    pending.push_back(&parameters_[i]);
    bytes += static_cast<int64_t>(parameter.nbytes());
  }
  if (!pending.empty()) AddBucket(pending);
}

void Buckets::AddBucket(const std::vector<const module::NamedTensors::Item*>& parameters) {
  const int count = static_cast<int>(parameters.size());
  int64_t elements = 0;
  for (const auto* item : parameters) elements += Aligned(item->value().numel());
  const at::Tensor flat = at::zeros(elements + count, parameters[0]->value().options());
  const int bucket = static_cast<int>(buckets_.size());
  buckets_.push_back(
      {size(), size() + count, flat, flat.narrow(0, elements, count), count, Work()});

  int64_t offset = 0;
  for (const auto* item : parameters) {
    const at::Tensor& parameter = item->value();
    // Detached, so that the views have versions of their own.
    const at::Tensor part = flat.narrow(0, offset, parameter.numel()).variable_data();
    offset += Aligned(parameter.numel());
    // Only a parameter that requires a gradient can be given a sink.
    const bool trains = parameter.requires_grad();
    parameter.requires_grad_();
    auto sink = std::make_unique<module::GradientSink>(
        parameter, parameter.is_non_overlapping_and_dense()
                       ? part.as_strided(parameter.sizes(), parameter.strides()).variable_data()
                       : part.view(parameter.sizes()).variable_data());
    parameter.requires_grad_(trains);
    sink->OnReady([this, index = size()] {
      if (slots_[index].closed && group_.size() > 1) {
        late_gradient_.Update(absl::FailedPreconditionError(absl::StrCat(
            "'", name(index), "' got a gradient after its sum over the replicas had started; ",
            "a backward pass inside another is not supported")));
      }
      if (slots_[index].armed) Close(index);
    });
    slots_.push_back({item->key(), std::move(sink), part, bucket});
  }
}

void Buckets::Close(int index) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(slots_[index].closed, true)) return;
  --buckets_[slots_[index].bucket].open;
  // Start buckets in index order, because the members may complete them in different orders.
  while (launched_ < buckets_.size() && buckets_[launched_].open == 0) {
    Launch(buckets_[launched_++]);
  }
}

void Buckets::Launch(Bucket& bucket) {
  if (group_.size() == 1 || !MembersAgree()) return;
  bucket.users.fill_(1);
  for (int index = bucket.begin; index < bucket.end; ++index) {
    const at::Tensor& gradient = sink(index).parameter().grad();
    if (!gradient.defined()) {
      slots_[index].flat.zero_();
      bucket.users[index - bucket.begin].zero_();
    } else if (!gradient.is_same(sink(index).buffer())) {
      sink(index).buffer().copy_(gradient.detach());
    }
  }
  bucket.sum = group_.AllReduceAsync(bucket.flat);
}

void Buckets::CloseAll() {
  for (int index = 0; index < size(); ++index) Close(index);
}

absl::Status Buckets::Finish() {
  CloseAll();
  if (!MembersAgree()) {
    ABSL_RETURN_IF_ERROR(hashing_.Wait());
    std::map<std::string, std::string> states;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      states["'" + parameters_[i].key() + "'"] = Trains(i) ? "trained" : "frozen";
    }
    ABSL_RETURN_IF_ERROR(CheckAgreement(group_, states));
    return absl::FailedPreconditionError("the ranks disagreed on which parameters are frozen");
  }
  begun_ = false;
  absl::Status status = std::exchange(late_gradient_, absl::OkStatus());
  for (Bucket& bucket : buckets_) {
    status.Update(bucket.sum.Wait());
    bucket.open = bucket.end - bucket.begin;
    for (int index = bucket.begin; index < bucket.end; ++index) {
      slots_[index].armed = slots_[index].closed = false;
      at::Tensor& gradient = sink(index).parameter().mutable_grad();
      if (group_.size() > 1 &&
          (gradient.defined() || bucket.users[index - bucket.begin].is_nonzero())) {
        gradient = sink(index).buffer();
      }
    }
  }
  launched_ = 0;
  return status;
}

at::Tensor Buckets::SquaresShare(absl::FunctionRef<bool(const std::string& name)> counted) const {
  std::vector<at::Tensor> shares;
  for (const Slot& slot : slots_) {
    if (!slot.sink->parameter().grad().defined() || !counted(slot.name)) continue;
    const int64_t count = slot.flat.numel();
    shares.push_back(slot.flat.slice(0, count * group_.rank() / group_.size(),
                                     count * (group_.rank() + 1) / group_.size()));
  }
  return module::internal::SumOfSquares(shares);
}

void Buckets::Scale(double factor) const {
  for (const Bucket& bucket : buckets_) bucket.flat.mul_(factor);
}

}  // namespace baton::dist::internal
