#include "baton/dist/internal/accelerator.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace baton::dist::internal {
namespace {

bool LibTorchHasCuda() { return at::detail::getCUDAHooks().isBuilt(); }

// The answer comes through a pipe, since an exit status is lost where SIGCHLD is ignored.
int CountGpusInChild() {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return CountGpus();
  const pid_t child = fork();
  if (child == 0) {
    const int count = CountGpus();
    _exit(write(ends[1], &count, sizeof count) < 0 ? 1 : 0);
  }
  close(ends[1]);
  int count = 0;
  const bool answered = TEMP_FAILURE_RETRY(read(ends[0], &count, sizeof count)) == sizeof count;
  close(ends[0]);
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  return answered ? count : CountGpus();
}

}  // namespace

c10::DeviceType& GpuType() {
  static c10::DeviceType type = c10::kCUDA;
  return type;
}

int CountGpus() {
  if (!c10::impl::hasDeviceGuardImpl(GpuType())) return 0;
  return c10::impl::getDeviceGuardImpl(GpuType())->deviceCount();
}

int RanksOnEachGpu(int local_ranks) {
  const int gpus = std::max(CountGpus(), 1);
  return (local_ranks + gpus - 1) / gpus;
}

int CountGpusBeforeForking() {
  if (GpuType() != c10::kCUDA || !LibTorchHasCuda()) return CountGpus();
  static const int count = CountGpusInChild();
  return count;
}

absl::Status NoGpuError() {
  if (GpuType() == c10::kCUDA && !LibTorchHasCuda()) {
    return absl::FailedPreconditionError(
        "CUDA was asked for, but this program's LibTorch was built for the CPU only, and cannot "
        "use a GPU. Build against "
        "one with CUDA (--config=cuda, or LIBTORCH_ROOT), or pass --device=cpu");
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return absl::FailedPreconditionError(absl::StrCat(
      "CUDA was asked for, and this program's LibTorch has it, but finds no GPU. Check ",
      visible != nullptr ? absl::StrCat("CUDA_VISIBLE_DEVICES, which is '", visible, "', and ")
                         : "",
      "that nvidia-smi lists a GPU with a driver that is new enough, or pass --device=cpu"));
}

absl::Status AdviseOnGpuMemory(const absl::Status& status, int ranks, std::string_view advice) {
  // By now the exception has been through layers that keep only its message.
  constexpr std::array kSigns = {" out of memory. Tried to allocate", "CUDA error: out of memory",
                                 "CUBLAS_STATUS_ALLOC_FAILED"};
  const std::string_view message = status.message();
  const auto shown = [&](const char* sign) { return absl::StrContains(message, sign); };
  if (std::ranges::none_of(kSigns, shown)) return status;
  const std::string lead =
      absl::StrCat("\n", ranks == 1 ? "Rank 0" : "That rank", " ran out of GPU memory. ");
  return absl::ResourceExhaustedError(
      absl::StrCat(message.substr(0, message.find(lead)), lead, advice));
}

}  // namespace baton::dist::internal
