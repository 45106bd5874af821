#include "baton/nn/internal/cut.h"

#include <ATen/ops/cat.h>

#include <memory>
#include <unordered_map>

#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/internal/share.h"
#include "baton/nn/linear.h"

namespace baton::nn::internal {

using module::internal::TensorPeers;
using module::internal::TensorSlice;

// Cuts one module. The `nn` modules declare this class a friend.
class Cutter {
 public:
  // Keyed by the address of a parameter's `TensorImpl`.
  using Slices = std::unordered_map<const void*, TensorSlice>;

  Cutter(const Cut& cut, const TensorPeers& peers, Slices& slices)
      : cut_(cut),
        peers_(peers),
        units_(EvenRun(cut.units, peers.size, peers.rank)),
        slices_(slices) {
    TORCH_CHECK(cut.units >= peers.size, "cannot split ", cut.units, " over ", peers.size,
                " ranks");
  }

  void Apply(torch::nn::Module& module) {
    if (auto* linear = module.as<Linear>()) return CutLinear(*linear);
    if (auto* attention = module.as<Attention>()) return CutAttention(*attention);
    if (auto* embedding = module.as<Embedding>()) return CutVocabulary(*embedding);
    auto* head = module.as<Head>();
    TORCH_CHECK(head != nullptr, "tensor parallelism cannot split a ", module.name());
    CutVocabulary(*head);
  }

 private:
  // The factor of LoRA that lacks the split dimension stays whole. It meets only this peer's part
  // of the other factor, so its gradient is partial. A row-parallel bias is added after the sum.
  void CutLinear(Linear& linear) {
    linear.share_ = MakeShare(linear.weight_.size(cut_.splits_input ? 1 : 0));
    if (cut_.splits_input) {
      Slice(linear.weight_, 1);
      Slice(linear.lora_a_, 1);
      MarkPartial(linear.lora_b_);
    } else {
      Slice(linear.weight_, 0);
      Slice(linear.bias_, 0);
      Slice(linear.lora_b_, 0);
      MarkPartial(linear.lora_a_);
    }
  }

  void CutAttention(Attention& attention) {
    AttentionOptions& options = attention.options_;
    attention.share_ = MakeShare(options.heads);
    options.heads = options.heads / options.kv_heads * units_.size;
    options.kv_heads = units_.size;
    for (const auto& norm : {options.query_norm, options.key_norm}) {
      if (norm == nullptr) continue;
      for (const at::Tensor& parameter : norm->parameters()) MarkPartial(parameter);
    }
  }

  template <typename Table>
  void CutVocabulary(Table& table) {
    table.share_ = MakeShare(table.weight_.size(0));
    Slice(table.weight_, 0);
  }

  std::shared_ptr<const Share> MakeShare(int64_t total) const {
    return std::make_shared<const Share>(
        Share{peers_, units_.begin * (total / cut_.units), total, cut_.splits_input});
  }

  void MarkPartial(const at::Tensor& parameter) {
    if (!parameter.defined()) return;
    slices_[parameter.unsafeGetTensorImpl()].whole_shape = parameter.sizes().vec();
  }

  void Slice(const at::Tensor& parameter, int64_t dim) {
    if (!parameter.defined()) return;
    TensorSlice& slice = slices_[parameter.unsafeGetTensorImpl()];
    slice.whole_shape = parameter.sizes().vec();
    slice.dim = dim;
    std::vector<at::Tensor> parts;
    int64_t begin = 0;
    for (const int64_t section : cut_.sections) {
      const int64_t unit = section / cut_.units;
      slice.ranges.push_back({begin + units_.begin * unit, units_.size * unit});
      parts.push_back(
          parameter.detach().narrow(dim, slice.ranges.back().begin, slice.ranges.back().size));
      begin += section;
    }
    parameter.set_data(at::cat(parts, dim));
  }

  const Cut& cut_;
  const TensorPeers& peers_;
  TensorSlice::Range units_;  // The units that this peer holds.
  Slices& slices_;
};

module::internal::TensorSlices ApplyCuts(const Cuts& cuts, torch::nn::Module& layer,
                                         const TensorPeers& peers) {
  Cutter::Slices slices;
  const auto modules = layer.named_modules("", /*include_self=*/false);
  for (const auto& [name, cut] : cuts) {
    Cutter(cut, peers, slices).Apply(name.empty() ? layer : *modules[name]);
  }
  module::internal::TensorSlices by_name;
  for (const auto& item : layer.named_parameters()) {
    const auto slice = slices.find(item->unsafeGetTensorImpl());
    if (slice != slices.end()) by_name[item.key()] = slice->second;
  }
  return by_name;
}

}  // namespace baton::nn::internal
