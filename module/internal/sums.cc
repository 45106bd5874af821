#include "baton/module/internal/sums.h"

#include <ATen/ops/stack.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace baton::module::internal {

void Sum::Fetch(const std::vector<Sum*>& sums) {
  struct Transfer {
    std::vector<at::Tensor> parts;
    std::vector<Sum*> owners;
  };
  std::unordered_map<c10::Device, Transfer> transfers;
  for (Sum* sum : sums) {
    for (const at::Tensor& part : std::exchange(sum->on_devices_, {})) {
      transfers[part.device()].parts.push_back(part);
      transfers[part.device()].owners.push_back(sum);
    }
  }
  for (const auto& [device, transfer] : transfers) {
    const at::Tensor host = at::stack(transfer.parts).cpu();
    const double* value = host.const_data_ptr<double>();
    for (Sum* owner : transfer.owners) owner->on_host_ += *value++;
  }
}

void Sum::Add(const at::Tensor& value, double factor) {
  TORCH_CHECK(value.defined() && value.numel() == 1, "a scalar has one element, but this has ",
              value.defined() ? value.numel() : 0);
  if (factor == 0) return;
  if (value.is_cpu()) {
    on_host_ += value.item<double>() * factor;
    return;
  }
  // A copy, since the caller may go on to change `value`.
  const at::Tensor term = value.detach().reshape({}).to(at::kDouble, false, /*copy=*/true);
  const auto sum = std::ranges::find(on_devices_, value.device(), &at::Tensor::device);
  if (sum == on_devices_.end()) {
    on_devices_.push_back(factor == 1 ? term : term.mul(factor));
  } else {
    *sum = sum->add(term, factor);
  }
}

double Sum::Read() {
  if (!on_devices_.empty()) Fetch({this});
  return on_host_;
}

std::optional<double> WeightedSum::Mean() {
  if (weight.Read() == 0) return std::nullopt;
  return total.Read() / weight.Read();
}

}  // namespace baton::module::internal
