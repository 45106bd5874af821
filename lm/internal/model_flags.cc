#include "baton/lm/internal/model_flags.h"

#include <string>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "baton/base/flag_checker.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/kernels/allocator.h"
#include "baton/kernels/threads.h"

ABSL_FLAG(std::string, model, "", "A Hugging Face folder, or a Hub name: ORG/NAME[@REVISION].");
ABSL_FLAG(std::string, adapter, "", "A PEFT folder or its Hub name, to apply to the model.");
ABSL_FLAG(std::string, precision, "fp32", "fp32 or bf16.");
ABSL_FLAG(std::string, device, "auto", "auto, cpu or cuda.");
ABSL_FLAG(int, threads, 0, "Threads, or 0 for one on each core.");

namespace baton::lm::internal {

absl::StatusOr<LanguageModel> OpenModelFromFlags() {
  base::internal::FlagChecker check;
  const std::string name = absl::GetFlag(FLAGS_model);
  check.Require(!name.empty(), "name a folder or a Hub model with --model");
  LanguageModelOptions options;
  options.adapter = absl::GetFlag(FLAGS_adapter);
  options.precision = check.Choice(FLAGS_precision, {"fp32", "bf16"});
  const std::string device = check.Choice(FLAGS_device, {"auto", "cpu", "cuda"});
  const int threads = check.Number(FLAGS_threads, 0, 1024);
  ABSL_RETURN_IF_ERROR(check.status());
  if (device != "cpu" && dist::internal::CountGpus() > 0) {
    options.device = c10::Device(dist::internal::GpuType(), 0);
  } else if (device == "cuda") {
    return dist::internal::NoGpuError();
  }
  kernels::UseCachingAllocator();
  kernels::ShareThreads(/*local_rank=*/0, /*local_size=*/1, threads);
  absl::StatusOr<LanguageModel> model = LanguageModel::Open(name, options);
  kernels::ReleaseCachedMemory();  // Loading needs more memory than generating does.
  return model;
}

}  // namespace baton::lm::internal
