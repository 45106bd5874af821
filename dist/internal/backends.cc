#include "baton/dist/internal/backends.h"

#include <sched.h>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "absl/cleanup/cleanup.h"
#include "baton/dist/internal/environment.h"

namespace baton::dist::internal {
namespace {

// A Gloo device's thread spins while another thread holds a connection's lock. When every core is
// busy it would preempt the lock's holder, and spin for a whole time slice. So it inherits
// SCHED_BATCH from here, under which a thread that wakes preempts no other.
auto MakeGlooDevice(const std::string& address) {
  using c10d::ProcessGroupGloo;
  const sched_param none = {};
  const bool changed =
      sched_getscheduler(0) == SCHED_OTHER && sched_setscheduler(0, SCHED_BATCH, &none) == 0;
  const absl::Cleanup restore = [&] {
    if (changed) sched_setscheduler(0, SCHED_OTHER, &none);
  };
  const auto interfaces = ProcessVariable("GLOO_SOCKET_IFNAME");
  if (!interfaces) return ProcessGroupGloo::createDeviceForHostname(address);
  return ProcessGroupGloo::createDeviceForInterface(interfaces->substr(0, interfaces->find(',')));
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> MakeGloo(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, const std::string& address,
                                           absl::Duration timeout) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(absl::ToChronoMilliseconds(timeout));
  options->devices.push_back(MakeGlooDevice(address));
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
