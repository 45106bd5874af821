#include "baton/dist/pipeline/internal/forward.h"

#include <ATen/autocast_mode.h>

#include <stdexcept>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/module/internal/host_copy.h"

namespace baton::dist::internal {
namespace {

void CheckExtras(const Loss& loss) {
  TORCH_CHECK(!loss.weight_tensor.defined() || loss.weight_tensor.numel() == 1,
              "its weight_tensor must have one element");
  for (const auto& [name, metric] : loss.metrics) {
    TORCH_CHECK(!name.empty() && name.find('\n') == std::string::npos,
                "a metric's name must be one line, and not empty");
    TORCH_CHECK(metric.sum.defined() && metric.sum.numel() == 1 &&
                    (!metric.weight.defined() || metric.weight.numel() == 1),
                "the sum and the weight of the metric '", name, "' must have one element each");
  }
  for (const auto& [name, rows] : loss.predictions) {
    TORCH_CHECK(rows.defined() && rows.dim() > 0 && rows.layout() == at::kStrided,
                "the predictions '", name, "' must be dense, with a first dimension");
  }
}

}  // namespace

Autocast::Autocast(c10::DeviceType device, std::optional<at::ScalarType> type)
    : device_(device),
      was_enabled_(at::autocast::is_autocast_enabled(device)),
      earlier_type_(at::autocast::get_autocast_dtype(device)) {
  at::autocast::set_autocast_enabled(device, type || was_enabled_);
  at::autocast::set_autocast_dtype(device, type.value_or(earlier_type_));
}

Autocast::~Autocast() {
  // A cached cast would join the graphs of two microbatches.
  at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, earlier_type_);
}

module::Values AsInputs(module::Values values, c10::Device device) {
  const auto move = [device](at::Tensor& value) {
    if (value.defined()) value = module::internal::Upload(value.detach(), device);
  };
  for (at::Tensor& value : values.positional) move(value);
  for (auto& [name, value] : values.named) move(value);
  return values;
}

Loss WholeLoss(const LossFunction& loss, const module::Values& outputs) {
  absl::StatusOr<Loss> whole = base::Catching([&]() -> absl::StatusOr<Loss> {
    Loss result = loss(outputs);
    TORCH_CHECK(result.sum.defined() && result.sum.numel() == 1, "its sum must have one element");
    TORCH_CHECK(result.weight >= 0, "its weight is ", result.weight);
    CheckExtras(result);
    result.sum = result.sum.reshape({});
    const auto auxiliary = outputs.named.find(module::kAuxiliaryLoss);
    if (auxiliary != outputs.named.end()) {
      const at::Tensor mean = auxiliary->second.reshape({});
      result.sum = result.sum + (result.weight_tensor.defined()
                                     ? mean * result.weight_tensor.detach().reshape({})
                                     : mean * result.weight);
    }
    return result;
  });
  if (!whole.ok()) throw std::runtime_error(absl::StrCat("the loss: ", whole.status().message()));
  return *std::move(whole);
}

}  // namespace baton::dist::internal
