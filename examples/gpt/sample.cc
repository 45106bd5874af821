#include "baton/examples/gpt/sample.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "absl/status/status_macros.h"

namespace gpt {

absl::StatusOr<std::vector<int64_t>> Generate(baton::dist::Pipeline& pipeline,
                                              std::vector<int64_t> tokens, int64_t count,
                                              int64_t context, int64_t choices, uint64_t seed) {
  constexpr double kTemperature = 0.8;
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (int64_t i = 0; i < count; ++i) {
    const at::Tensor recent = at::tensor(tokens).slice(0, -context).unsqueeze(0);
    ABSL_ASSIGN_OR_RETURN(const auto outputs,
                          pipeline.Predict({{recent}, {{"target", at::empty(0)}}}));
    const at::Tensor logits =
        outputs.positional[0][0].slice(0, 0, choices).to(at::kCPU, at::kFloat);
    const at::Tensor next = (logits / kTemperature).softmax(0).multinomial(1, false, generator);
    tokens.push_back(next.item<int64_t>());
  }
  return tokens;
}

}  // namespace gpt
