#include "baton/dist/data_parallel/optimizer_shards.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/dist/data_parallel/internal/replicate.h"

namespace baton::dist {

OptimizerShards::OptimizerShards(Group group, const module::NamedTensors& parameters,
                                 const OptimizerShardsOptions& options)
    : group_(std::move(group)), by_owner_(group_.size()) {
  std::vector<const module::NamedTensors::Item*> items;
  std::set<const c10::TensorImpl*> seen;
  int64_t total = 0;
  for (const auto& item : parameters) {
    if (!item->defined() || !seen.insert(item->unsafeGetTensorImpl()).second) continue;
    originals_.push_back(
        {item.key(), item.value(), item->requires_grad() ? item->detach() : at::Tensor()});
    if (!item->requires_grad()) continue;
    items.push_back(&item);
    total += item->numel();
  }
  std::ranges::stable_sort(items, std::greater(), [](auto* item) { return (*item)->numel(); });

  const int size = group_.size();
  std::vector<int64_t> loads(size);
  const auto give = [&](int owner, const auto& item, const at::Tensor& share, int64_t first_row) {
    loads[owner] += share.numel();
    by_owner_[owner].push_back(share);
    if (owner != group_.rank()) return;
    shares_.insert(item.key(), share.detach().requires_grad_());
    sources_[item.key()] = {item.value(), first_row};
  };
  for (const auto* item : items) {
    const at::Tensor whole = item->value().detach();
    // A parameter of at most an eighth of a rank's share goes whole to the least loaded rank. Since
    // the largest go first, the shares stay even.
    if (!options.split_rows || size == 1 || whole.numel() * 8 * size <= total || whole.dim() == 0 ||
        whole.size(0) < size) {
      give(static_cast<int>(std::ranges::min_element(loads) - loads.begin()), *item, whole, 0);
      continue;
    }
    for (int owner = 0; owner < size; ++owner) {
      const int64_t begin = whole.size(0) * owner / size;
      give(owner, *item, whole.slice(0, begin, whole.size(0) * (owner + 1) / size), begin);
    }
  }
}

absl::Status OptimizerShards::CheckOriginals() const {
  for (const auto& [name, parameter, memory] : originals_) {
    const bool changed = memory.defined() ? !parameter.is_set_to(memory)
                                          : parameter.requires_grad() && parameter.grad().defined();
    if (!changed) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "'", name, "' was ", memory.defined() ? "converted or replaced" : "unfrozen",
        " after the optimizer's shards were made, so it would not be updated; ",
        memory.defined() ? "convert it first" : "make them first, and freeze it afterwards"));
  }
  return absl::OkStatus();
}

absl::Status OptimizerShards::Step(absl::FunctionRef<void()> update) {
  return base::Catching([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(CheckOriginals());
    for (const auto& share : shares_) {
      const auto& [parameter, first_row] = sources_.at(share.key());
      const at::Tensor& gradient = parameter.grad();
      share->mutable_grad() = gradient.defined() && gradient.dim() > 0
                                  ? gradient.narrow(0, first_row, share->size(0))
                                  : gradient;
    }
    update();
    for (const auto& share : shares_) share->mutable_grad().reset();
    return internal::Replicate(group_, by_owner_);
  });
}

}  // namespace baton::dist
