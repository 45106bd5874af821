#include "baton/dist/internal/backends.h"

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "baton/dist/internal/environment.h"

namespace baton::dist::internal {

c10::intrusive_ptr<c10d::Backend> MakeGloo(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, const std::string& address,
                                           absl::Duration timeout) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(absl::ToChronoMilliseconds(timeout));
  const auto interfaces = ProcessVariable("GLOO_SOCKET_IFNAME");
  options->devices.push_back(interfaces ? ProcessGroupGloo::createDeviceForInterface(
                                              interfaces->substr(0, interfaces->find(',')))
                                        : ProcessGroupGloo::createDeviceForHostname(address));
  return c10::make_intrusive<ProcessGroupGloo>(store, rank, size, options);
}

#ifdef USE_C10D_NCCL

bool HasNccl() { return true; }

c10::intrusive_ptr<c10d::Backend> MakeNccl(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, absl::Duration timeout) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = absl::ToChronoMilliseconds(timeout);
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
}

#else

bool HasNccl() { return false; }

c10::intrusive_ptr<c10d::Backend> MakeNccl(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                           int /*rank*/, int /*size*/, absl::Duration /*timeout*/) {
  TORCH_CHECK(false, "this LibTorch has no NCCL");
}

#endif

}  // namespace baton::dist::internal
