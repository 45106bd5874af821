// Baton's side of compare.py. Does one thing several times, and prints one number.
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/module/values.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

ABSL_FLAG(int, repeats, 3, "The fastest of this many runs counts.");
ABSL_FLAG(bool, check_crc, true, "Whether reads check CRCs.");

namespace baton::serialization {
namespace {

// As in compare.py, freeing the result is not timed.
template <typename Work>
absl::StatusOr<double> BestSeconds(const Work& work) {
  double best = HUGE_VAL;
  for (int i = 0; i < absl::GetFlag(FLAGS_repeats); ++i) {
    const auto start = std::chrono::steady_clock::now();
    const absl::StatusOr<Value> result = work();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    ABSL_RETURN_IF_ERROR(result.status());
    best = std::min(best, took.count());
  }
  return best;
}

absl::StatusOr<double> LoadSeconds(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const Value listing, Open(path));
  module::NamedTensors into;
  for (const FlatTensor& named : Flatten(listing)) {
    into.insert(named.name, at::zeros(named.tensor.shape(), named.tensor.dtype()));
  }
  return BestSeconds([&]() -> absl::StatusOr<Value> {
    ABSL_ASSIGN_OR_RETURN(Value file, Open(path, {.check_crc = absl::GetFlag(FLAGS_check_crc)}));
    ABSL_RETURN_IF_ERROR(Load(file, into).status());
    return file;
  });
}

absl::StatusOr<double> MemoryMiB(std::string_view field) {
  ABSL_ASSIGN_OR_RETURN(const std::string status, base::ReadFile("/proc/self/status"));
  const size_t start = status.find(field);
  if (start == std::string::npos) return absl::UnavailableError("the kernel reports no memory use");
  return std::stod(status.substr(start + field.size())) / 1024;
}

// What `ckpt convert` does.
absl::StatusOr<double> ConvertMiB(const std::string& from, const std::string& to) {
  ABSL_ASSIGN_OR_RETURN(const double before, MemoryMiB("VmRSS:"));
  ABSL_ASSIGN_OR_RETURN(const Value checkpoint, Open(from));
  ABSL_RETURN_IF_ERROR(Save(checkpoint, to));
  ABSL_ASSIGN_OR_RETURN(const double peak, MemoryMiB("VmHWM:"));
  return peak - before;
}

absl::StatusOr<double> Measure(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[0] == "open") return BestSeconds([&] { return Open(words[1]); });
  if (words.size() == 2 && words[0] == "load") return LoadSeconds(words[1]);
  if (words.size() == 3 && words[0] == "convert") return ConvertMiB(words[1], words[2]);
  return base::UsageError("see --help");
}

}  // namespace
}  // namespace baton::serialization

int main(int argc, char** argv) {
  const absl::StatusOr<double> figure = baton::serialization::Measure(baton::base::ParseCommandLine(
      argc, argv, "Seconds for `open PATH` or `load PATH`, or MiB added by `convert FROM TO`."));
  if (figure.ok()) std::cout << *figure << '\n';
  return baton::base::Report("probe", figure.status());
}
