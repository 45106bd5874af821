#include "baton/loop/job/internal/host_copier.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace baton::loop::internal {

HostCopier::HostCopier(c10::Device device) {
  if (device.is_cpu()) return;
  const c10::impl::VirtualGuardImpl backend(device.type());
  c10::Event written(device.type());
  written.record(backend.getStream(device));
  // Use a high-priority stream: the pool hands out its ordinary ones in rotation, also to NCCL.
  stream_ = backend.getStreamFromGlobalPool(device, /*isHighPriority=*/true);
  written.block(*stream_);
}

at::Tensor HostCopier::Copy(const at::Tensor& tensor) const {
  const at::Tensor source = tensor.detach();
  if (!stream_ || source.device() != stream_->device()) {
    return source.to(at::kCPU, false, /*copy=*/true);
  }
  const c10::StreamGuard guard(*stream_);
  const at::Tensor copy =
      at::empty_like(source, source.options().device(at::kCPU).pinned_memory(true));
  return copy.copy_(source, /*non_blocking=*/true);
}

void HostCopier::Wait() const {
  if (stream_) stream_->synchronize();
}

void HostCopier::FreeUnusedMemory() const {
  if (!stream_) return;
  if (at::HostAllocator* allocator = at::getHostAllocator(stream_->device_type()))
    allocator->empty_cache();
}

}  // namespace baton::loop::internal
