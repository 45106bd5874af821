#include "baton/dist/data_parallel/internal/replicate.h"

#include <ATen/ops/cat.h>

#include <deque>
#include <utility>

#include "baton/module/internal/extent.h"

namespace baton::dist::internal {
namespace {

// Tensors below this size share a parcel. On a GPU a copy costs little beside a collective's
// launch.
size_t SmallBytes(const at::Tensor& tensor) { return tensor.is_cpu() ? 1 << 18 : 1 << 25; }
size_t ParcelBytes(const at::Tensor& tensor) { return tensor.is_cpu() ? 1 << 22 : 1 << 26; }
// A parcel of several tensors is a copy of them, so only this much may be in flight.
constexpr size_t kMostCopiedBytes = 1 << 28;

// Tensors that travel in one broadcast.
struct Parcel {
  int owner;
  std::vector<at::Tensor> tensors;
  size_t bytes = 0;
  at::Tensor wire = {};
  Work work = Work();

  size_t copied_bytes() const { return tensors.size() > 1 ? bytes : 0; }
};

void Launch(const Group& group, Parcel& parcel) {
  std::vector<at::Tensor> flat = parcel.tensors;
  if (flat.size() > 1) {
    for (at::Tensor& tensor : flat) tensor = tensor.reshape(-1);
  }
  parcel.wire = flat.size() == 1 ? flat[0] : at::cat(flat);
  parcel.work = group.BroadcastAsync(parcel.wire, parcel.owner);
}

absl::Status Unpack(const Group& group, Parcel& parcel) {
  absl::Status status = parcel.work.Wait();
  if (!status.ok() || parcel.tensors.size() == 1 || parcel.owner == group.rank()) return status;
  int64_t offset = 0;
  for (const at::Tensor& tensor : parcel.tensors) {
    tensor.copy_(parcel.wire.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
  return status;
}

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
      Parcel*& parcel = tensor.nbytes() < SmallBytes(tensor)
                            ? open[{tensor.scalar_type(), tensor.is_cpu()}]
                            : alone;
      if (parcel == nullptr || parcel->bytes > ParcelBytes(tensor)) {
        parcels.push_back({owner, {}});
        parcel = &parcels.back();
      }
      parcel->tensors.push_back(tensor);
      parcel->bytes += tensor.nbytes();
    }
  }

  absl::Status status;
  size_t launched = 0;
  size_t copied = 0;
  for (; !parcels.empty(); parcels.pop_front(), --launched) {
    for (; launched < parcels.size() && copied < kMostCopiedBytes; ++launched) {
      Launch(group, parcels[launched]);
      copied += parcels[launched].copied_bytes();
    }
    status.Update(Unpack(group, parcels.front()));
    copied -= parcels.front().copied_bytes();
  }
  return status;
}

std::map<std::string, std::string> DescribeTensors(const module::NamedTensors& tensors) {
  std::map<std::string, std::string> settings;
  for (const auto& item : tensors) {
    if (!item->defined()) continue;
    const std::vector<int64_t> shape = module::internal::ExtentOf(item.value()).whole_shape;
    settings["'" + item.key() + "'"] = c10::str(item->dtype(), at::IntArrayRef(shape),
                                                item->requires_grad() ? "" : " without a gradient");
  }
  return settings;
}

}  // namespace baton::dist::internal
