#include "baton/loop/metrics.h"

#include <c10/util/Exception.h>

#include "absl/status/status_macros.h"

namespace baton::loop {
namespace {

absl::Status AddRatio(const std::string& name, std::array<double, 2> parts, Tracker& tracker,
                      const Reduce& reduce) {
  ABSL_RETURN_IF_ERROR(SumOverRanks(reduce, absl::MakeSpan(parts)));
  if (parts[1] != 0) tracker.Add(name, parts[0] / parts[1]);
  return absl::OkStatus();
}

}  // namespace

absl::Status Mean::EndEpoch(Tracker& tracker, const Reduce& reduce) {
  return AddRatio(name_, {state().Read(), state().weight()}, tracker, reduce);
}

void Accuracy::Add(const at::Tensor& scores, const at::Tensor& targets) {
  const at::Tensor predicted = scores.dim() >= 2 ? scores.detach().argmax(1) : at::Tensor();
  TORCH_CHECK(predicted.defined() && predicted.sizes() == targets.sizes(), name_,
              " needs scores of [N, classes, ...] and targets of [N, ...], but got ",
              scores.sizes(), " and ", targets.sizes());
  // In a narrow type, `ignore_index_` would wrap around to a real class.
  const at::Tensor wanted = targets.to(predicted.options());
  const at::Tensor counted = wanted.ne(ignore_index_);
  state().right.Add(predicted.eq(wanted).logical_and_(counted).sum(), 1);
  state().counted.Add(counted.sum(), 1);
}

absl::Status Accuracy::EndEpoch(Tracker& tracker, const Reduce& reduce) {
  return AddRatio(name_, {state().right.Read(), state().counted.Read()}, tracker, reduce);
}

}  // namespace baton::loop
