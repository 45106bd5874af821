#include "baton/dist/pipeline/internal/tensor_peers.h"

#include <ATen/ops/empty_like.h>

#include <stdexcept>
#include <string>

#include "absl/status/status_macros.h"

namespace baton::dist::internal {
namespace {

absl::Status Sum(const Group& group, const at::Tensor& tensor) {
  if (group.size() != 2 || !tensor.is_cpu()) return group.AllReduce(tensor);
  // A swap is one round where Gloo's ring takes several. Addition commutes, so the bits agree.
  const at::Tensor own = tensor.detach();
  const at::Tensor other = at::empty_like(own);
  Work received = group.ReceiveAsync(other, 1 - group.rank());
  ABSL_RETURN_IF_ERROR(group.Send(own, 1 - group.rank()));
  ABSL_RETURN_IF_ERROR(received.Wait());
  own.add_(other);
  return absl::OkStatus();
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace

module::internal::TensorPeers PeersOf(const Group& group) {
  return {.rank = group.rank(),
          .size = group.size(),
          .sum = [group](const at::Tensor& tensor) { ThrowIfError(Sum(group, tensor)); },
          .gather = [group](const at::Tensor& all,
                            const at::Tensor& own) { ThrowIfError(group.AllGather(all, own)); }};
}

}  // namespace baton::dist::internal
