// libFuzzer's entry point for the target that $BATON_FUZZ names. serialization/fuzz/run builds it.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "baton/serialization/fuzz/targets.h"

namespace {

auto ChooseTarget() -> bool (*)(std::string_view) {
  const char* variable = std::getenv("BATON_FUZZ");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name == "pickle") return baton::serialization::fuzz::Pickle;
  if (name == "zip") return baton::serialization::fuzz::Zip;
  if (name == "safetensors") return baton::serialization::fuzz::Safetensors;
  if (name == "dcp") return baton::serialization::fuzz::Dcp;
  std::fputs("set BATON_FUZZ to pickle, zip, safetensors or dcp\n", stderr);
  std::exit(2);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto target = ChooseTarget();
  target(std::string_view(reinterpret_cast<const char*>(data), size));
  return 0;
}
