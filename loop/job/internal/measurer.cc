#include "baton/loop/job/internal/measurer.h"

#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <iostream>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/files.h"
#include "baton/base/text.h"
#include "baton/dist/cache.h"
#include "baton/kernels/allocator.h"
#include "baton/loop/job/internal/request.h"

namespace baton::loop::internal {

Measurer::Measurer(const PlanningTask& task) : task_(task) {
  const c10::Device device = task.world.device();
  if (device.is_cpu()) {
    series_.gauge = kernels::internal::TakeLiveAndPeak;
    return;
  }
  series_.gauge = [device] {
    c10::DeviceAllocator* allocator = c10::getDeviceAllocator(device.type());
    const auto bytes = allocator->getDeviceStats(device.index()).allocated_bytes[0];
    allocator->resetPeakStats(device.index());
    return std::pair(bytes.current, bytes.peak);
  };
}

module::Layers Measurer::Layers(const Setting& setting) const {
  module::Layers layers = task_.layers;
  if (setting.tensor == 1) return layers;
  const auto wait = [setting](const at::Tensor& tensor) {
    dist::internal::AdvanceProfilingClock(
        setting.link.AllReduceSeconds(static_cast<double>(tensor.nbytes()), setting.tensor));
  };
  const module::internal::TensorPeers absent = {
      .rank = 0,
      .size = setting.tensor,
      .sum = wait,
      .gather = [wait](const at::Tensor& all, const at::Tensor& own) { wait(all.copy_(own)); }};
  return layers.Adapt(
      [split = layers.tensor_split().split, absent](const std::string& layer, auto& module) {
        split(layer, module, absent);
      });
}

dist::ProfileOptions Measurer::Options(const Setting& setting) const {
  return {task_.world.device(), Request::Parse(task_.options).value().autocast, setting.mode};
}

// The settings stand for the model, and the program's file for its code.
std::string Measurer::CacheKey(const Setting& setting, const module::Values& sample) const {
  const JobOptions& options = task_.options;
  struct stat program = {};
  stat("/proc/self/exe", &program);
  utsname machine = {};
  uname(&machine);
  std::string key = absl::StrCat(
      "layer profile\n", absl::StrJoin(options.settings, "\n", absl::PairFormatter("=")), "\n",
      absl::StrJoin(options.notes, "\n", absl::PairFormatter("=")), "\n", program.st_ino, " ",
      program.st_size, " ", program.st_mtim.tv_sec, " ", machine.nodename, " ",
      task_.world.device().str(), " ", at::get_num_threads(), " ", options.precision, " ",
      checkpoint::ToString(setting.mode), " ", task_.layers.size());
  if (setting.tensor > 1) {
    absl::StrAppend(&key, " ", setting.tensor, " of ", task_.world.local_size(),
                    setting.link.latency > 0 ? " linked" : "");
  }
  for (const auto& [name, value] : sample.named) {
    if (value.defined()) key += c10::str(" ", name, value.sizes());
  }
  return key;
}

absl::StatusOr<partition::Profile> Measurer::Profile(const Setting& setting) {
  const module::Values sample = task_.load(setting.samples);
  const auto measure = [&] {
    return dist::internal::ProfileLayers(Layers(setting), task_.loss, sample, Options(setting),
                                         series_);
  };
  if (task_.options.settings.empty()) return measure();
  std::optional<absl::StatusOr<partition::Profile>> measured;
  const auto path = dist::Cached(CacheKey(setting, sample), [&](const auto& to) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const auto profile, measured.emplace(measure()));
    return base::WriteFile(to, ToJson(profile));
  });
  if (!path.ok()) {
    if (!measured) measured = measure();
    if (measured->ok() && !std::exchange(warned_, true)) {
      std::cerr << absl::StrCat("Warning: the layers' timings are not cached: ",
                                base::internal::Printable(path.status().message(), 4096), "\n");
    }
    return *measured;
  }
  const auto profile = partition::ProfileFromJson(base::ReadFile(*path).value_or(""));
  return profile.ok() ? profile : measure();
}

absl::StatusOr<std::vector<checkpoint::LayerCosts>> Measurer::Recomputation(
    const Setting& setting) {
  return dist::internal::ProfileRecomputation(
      Layers(setting), task_.loss, task_.load(setting.samples), Options(setting), series_);
}

}  // namespace baton::loop::internal
