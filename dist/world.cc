#include "baton/dist/world.h"

#include <ATen/ops/tensor.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "baton/base/affinity.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/dist/internal/backends.h"
#include "baton/dist/internal/environment.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"

namespace baton::dist {
namespace {

using internal::GroupAccess;

std::string HostName() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

absl::Status FindCoreSharers(const World& world) {
  const std::string own = absl::StrJoin(base::internal::AllowedCores(), ",");
  ABSL_ASSIGN_OR_RETURN(const auto all, world.group().AllGatherBytes(own));
  const std::set<std::string_view> cores = absl::StrSplit(own, ',');
  const auto is_own = [&](std::string_view core) { return cores.contains(core); };
  internal::Session& session = GroupAccess::session(world.group());
  for (const int other : world.local_ranks()) {
    const std::vector<std::string_view> theirs = absl::StrSplit(all[other], ',');
    if (other == world.rank() || std::ranges::none_of(theirs, is_own)) continue;
    ++session.core_sharers;
    if (other < world.rank()) ++session.core_sharer;
  }
  return absl::OkStatus();
}

}  // namespace

internal::CoreSharers internal::CoreSharersOf(const World& world) {
  const Session& session = GroupAccess::session(world.group());
  return {session.core_sharer, session.core_sharers};
}

absl::StatusOr<World> World::FromEnvironment(const WorldOptions& options) {
  if (options.timeout < absl::Milliseconds(1)) {
    return absl::InvalidArgumentError("the timeout must be positive");
  }
  ABSL_ASSIGN_OR_RETURN(const internal::Environment env, internal::ReadEnvironment());
  // c10d keeps some deadlines as 32-bit milliseconds.
  const absl::Duration timeout = std::min(options.timeout, absl::Hours(24 * 20));
  ABSL_ASSIGN_OR_RETURN(auto session, internal::Session::Join(env, timeout, options.grace));
  ABSL_ASSIGN_OR_RETURN(Group group, GroupAccess::Create(std::move(session), env.rank, env.size));
  World world(std::move(group));
  ABSL_RETURN_IF_ERROR(
      world.FindPlace(env.machine.empty() ? HostName() : env.machine, options.device));
  return world;
}

absl::Status World::FindPlace(const std::string& machine, std::optional<c10::DeviceType> device) {
  internal::Session& session = GroupAccess::session(group_);
  ABSL_ASSIGN_OR_RETURN(const auto machines, group_.AllGatherBytes(machine));
  for (int other = 0; other < size(); ++other) {
    if (other == rank()) local_rank_ = local_size();
    if (machines[other] == machine) local_ranks_.push_back(other);
  }
  if (session.monitor) session.monitor->set_speaks(local_rank_ == 0);
  ABSL_RETURN_IF_ERROR(FindCoreSharers(*this));

  const c10::DeviceType gpu = internal::GpuType();
  if (device && device != c10::kCPU && device != c10::kCUDA && device != gpu) {
    return absl::InvalidArgumentError("the device must be the CPU or CUDA");
  }
  const int gpus = device == c10::kCPU ? 0 : internal::CountGpus();
  const at::Tensor everywhere = at::tensor({int{gpus > 0}, int{gpus >= local_size()}});
  if (const absl::Status status = group_.AllReduce(everywhere, Reduction::kMin); !status.ok()) {
    // A faster rank may have joined and failed already. This one hears of it at its next call, like
    // the others, so that the reason is printed once.
    return session.monitor && !session.monitor->verdict().ok() ? absl::OkStatus() : status;
  }
  if (everywhere[0].item<int>() == 0) {
    if (device.value_or(c10::kCPU) == c10::kCPU) return absl::OkStatus();
    if (gpus == 0) return internal::NoGpuError();
    return absl::FailedPreconditionError(
        "CUDA was asked for, but not every rank has a GPU. Run nvidia-smi on each machine, and "
        "check each rank's CUDA_VISIBLE_DEVICES");
  }
  device_ = c10::Device(gpu, static_cast<c10::DeviceIndex>(local_rank_ % gpus));
  c10::impl::getDeviceGuardImpl(gpu)->setDevice(device_);
  session.use_nccl = device_.is_cuda() && internal::HasNccl() && everywhere[1].item<int>() == 1;
  if (device_.is_cuda() && !session.use_nccl && size() > 1 && rank() == 0) {
    std::cerr << (internal::HasNccl() ? "Ranks outnumber GPUs" : "This build has no NCCL")
              << ", so ranks communicate over Gloo through host memory, which is slower.\n";
  }
  return absl::OkStatus();
}

absl::Status World::Finish(const absl::Status& status) const {
  const internal::Session& session = GroupAccess::session(group_);
  if (session.monitor == nullptr) return status;
  if (!status.ok() && !absl::IsCancelled(status)) {
    session.monitor->Report(internal::Notice::kFailed, status).IgnoreError();
  }
  const absl::Status verdict = session.monitor->Leave(session.timeout);
  return verdict.ok() ? status : verdict;
}

}  // namespace baton::dist
