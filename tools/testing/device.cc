#include "baton/tools/testing/device.h"

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/tools/testing/device_under_test.h"
#include "baton/tools/testing/simulated/simulated.h"

namespace baton::testing {
namespace {

[[noreturn]] void Refuse(const std::string& reason) {
  std::fprintf(stderr, "%s\n", reason.c_str());
  std::_Exit(1);
}

c10::Device ChooseAccelerator() {
  const char* variable = std::getenv("BATON_TEST_DEVICE");
  const std::string_view wanted = variable != nullptr ? variable : "";
  if (!wanted.empty() && wanted != "cuda" && wanted != "simulated") {
    Refuse(absl::StrCat("BATON_TEST_DEVICE must be cuda or simulated, not '", wanted, "'"));
  }
  if (wanted != "simulated" && dist::internal::CountGpusBeforeForking() > 0) return {c10::kCUDA, 0};
  if (wanted == "cuda") {
    Refuse(absl::StrCat("BATON_TEST_DEVICE=cuda: ", dist::internal::NoGpuError().message()));
  }
  simulated::RegisterRuntime();
  simulated::RegisterOperators();
  simulated::RegisterGpuOperators();
  simulated::RegisterAutocast();
  dist::internal::GpuType() = simulated::kType;
  if (const char* limit = std::getenv("BATON_TEST_DEVICE_MEMORY")) {
    int64_t bytes = 0;
    if (!absl::SimpleAtoi(limit, &bytes)) Refuse("BATON_TEST_DEVICE_MEMORY must count bytes");
    LimitSimulatedMemory(bytes);
  }
  return {simulated::kType, 0};
}

// Before `main`, since autograd starts threads only for the devices that its first pass finds.
[[maybe_unused]] const bool kChosen = (internal::MutableDeviceUnderTest() = Accelerator(), true);

}  // namespace

c10::Device Accelerator() {
  static const c10::Device device = ChooseAccelerator();
  return device;
}

}  // namespace baton::testing
