#include "baton/loop/metrics.h"

#include <c10/util/Exception.h>

#include "absl/status/status_macros.h"

namespace baton::loop {
namespace {

absl::Status AddMean(const std::string& name, module::internal::WeightedSum& sum, Tracker& tracker,
                     const Reduce& reduce) {
  std::array<double, 2> parts = {sum.total.Read(), sum.weight.Read()};
  ABSL_RETURN_IF_ERROR(SumOverRanks(reduce, absl::MakeSpan(parts)));
  if (parts[1] != 0) tracker.Add(name, parts[0] / parts[1]);
  return absl::OkStatus();
}

}  // namespace

absl::Status Mean::EndEpoch(Tracker& tracker, const Reduce& reduce) {
  return AddMean(name_, state(), tracker, reduce);
}

void Accuracy::Add(const at::Tensor& scores, const at::Tensor& targets) {
  const at::Tensor predicted = scores.dim() >= 2 ? scores.detach().argmax(1) : at::Tensor();
  TORCH_CHECK(predicted.defined() && predicted.sizes() == targets.sizes(), name_,
              " needs scores of [N, classes, ...] and targets of [N, ...], but got ",
              scores.sizes(), " and ", targets.sizes());
  // In a narrow type, `ignore_index_` would wrap around to a real class.
  const at::Tensor wanted = targets.to(predicted.options());
  const at::Tensor counted = wanted.ne(ignore_index_);
  state().total.Add(predicted.eq(wanted).logical_and_(counted).sum());
  state().weight.Add(counted.sum());
}

absl::Status Accuracy::EndEpoch(Tracker& tracker, const Reduce& reduce) {
  return AddMean(name_, state(), tracker, reduce);
}

}  // namespace baton::loop
