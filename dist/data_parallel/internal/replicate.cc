#include "baton/dist/data_parallel/internal/replicate.h"

#include <ATen/ops/cat.h>

#include <deque>
#include <utility>

namespace baton::dist::internal {
namespace {

constexpr size_t kSmallBytes = 1 << 18;
constexpr size_t kParcelBytes = 1 << 22;

// Tensors that travel as one.
struct Parcel {
  int owner;
  std::vector<at::Tensor> tensors;
  size_t bytes = 0;
};

}  // namespace

at::Tensor Unexpanded(const at::Tensor& tensor) {
  at::Tensor view = tensor.detach();
  for (int64_t dim = 0; dim < view.dim(); ++dim) {
    if (view.stride(dim) == 0 && view.size(dim) > 1) view = view.narrow(dim, 0, 1);
  }
  return view;
}

absl::Status Replicate(const Group& group, const std::vector<std::vector<at::Tensor>>& by_owner) {
  if (group.size() == 1) return absl::OkStatus();
  std::deque<Parcel> parcels;
  for (int owner = 0; owner < std::ssize(by_owner); ++owner) {
    std::map<std::pair<at::ScalarType, bool>, Parcel*> open;
    for (const at::Tensor& given : by_owner[owner]) {
      if (!given.defined() || given.layout() != at::kStrided) continue;
      const at::Tensor tensor = Unexpanded(given);
      Parcel* alone = nullptr;
      Parcel*& parcel =
          tensor.nbytes() < kSmallBytes ? open[{tensor.scalar_type(), tensor.is_cpu()}] : alone;
      if (parcel == nullptr || parcel->bytes > kParcelBytes) {
        parcels.push_back({owner, {}});
        parcel = &parcels.back();
      }
      parcel->tensors.push_back(tensor);
      parcel->bytes += tensor.nbytes();
    }
  }

  std::vector<std::pair<at::Tensor, Work>> flights;
  for (const Parcel& parcel : parcels) {
    std::vector<at::Tensor> flat = parcel.tensors;
    if (flat.size() > 1) {
      for (at::Tensor& tensor : flat) tensor = tensor.reshape(-1);
    }
    const at::Tensor wire = flat.size() == 1 ? flat[0] : at::cat(flat);
    flights.emplace_back(wire, group.BroadcastAsync(wire, parcel.owner));
  }
  absl::Status status;
  for (size_t i = 0; i < parcels.size(); ++i) {
    auto& [wire, work] = flights[i];
    status.Update(work.Wait());
    if (!status.ok() || parcels[i].tensors.size() == 1 || parcels[i].owner == group.rank())
      continue;
    int64_t offset = 0;
    for (const at::Tensor& tensor : parcels[i].tensors) {
      tensor.copy_(wire.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
      offset += tensor.numel();
    }
  }
  return status;
}

std::map<std::string, std::string> DescribeTensors(const module::NamedTensors& tensors) {
  std::map<std::string, std::string> settings;
  for (const auto& item : tensors) {
    if (!item->defined()) continue;
    settings["'" + item.key() + "'"] =
        c10::str(item->dtype(), item->sizes(), item->requires_grad() ? "" : " without a gradient");
  }
  return settings;
}

}  // namespace baton::dist::internal
