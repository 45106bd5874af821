#include "baton/loop/internal/weighted_sum.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <utility>

namespace baton::loop::internal {

void WeightedSum::Add(const at::Tensor& value, double weight) {
  TORCH_CHECK(value.defined() && value.numel() == 1, "a scalar has one element, but this has ",
              value.defined() ? value.numel() : 0);
  if (value.is_cpu()) {
    Add(value.item<double>(), weight);
    return;
  }
  if (weight == 0) return;
  at::Tensor term = value.detach().reshape({}).to(at::kDouble).mul(weight);
  const auto sum = std::ranges::find(on_devices_, value.device(), &at::Tensor::device);
  if (sum == on_devices_.end()) {
    on_devices_.push_back(std::move(term));
  } else {
    *sum = sum->add(term);
  }
  weight_ += weight;
}

double WeightedSum::Read() const {
  double total = on_host_;
  for (const at::Tensor& sum : on_devices_) total += sum.item<double>();
  return total;
}

}  // namespace baton::loop::internal
