#include "baton/exported/internal/kernels.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "baton/kernels/cross_entropy.h"
#include "baton/kernels/embedding.h"
#include "baton/kernels/grouped_attention.h"
#include "baton/kernels/layer_norm.h"
#include "baton/kernels/linear.h"

namespace baton::exported::internal {
namespace {

at::Tensor Optional(const c10::IValue& value) {
  return value.isNone() ? at::Tensor() : value.toTensor();
}

// Makes `node` try `kernel` first, which returns an undefined tensor for arguments that it does not
// cover.
void Prefer(Node& node, at::Tensor (*kernel)(const Stack&)) {
  node.run = [kernel, run = std::move(node.run)](Stack& stack, const Pass& pass) {
    at::Tensor result = kernel(stack);
    if (!result.defined()) return run(stack, pass);
    stack = {std::move(result)};
  };
}

// (input, weight, bias)
at::Tensor Linear(const Stack& in) {
  const at::Tensor &weight = in[1].toTensor(), bias = Optional(in[2]);
  const bool covered =
      weight.dim() == 2 && (!bias.defined() || bias.sizes() == weight.sizes().slice(0, 1));
  return covered ? kernels::Linear(in[0].toTensor(), weight, bias) : at::Tensor();
}

// (weight, indices, padding_idx, scale_grad_by_freq, sparse)
at::Tensor Embedding(const Stack& in) {
  if (in[3].toBool()) return {};
  return kernels::internal::PaddedEmbedding(in[0].toTensor(), in[1].toTensor(), in[2].toInt());
}

// (input, normalized_shape, weight, bias, eps, cudnn_enable)
at::Tensor LayerNorm(const Stack& in) {
  if (in[1].toListRef().size() != 1) return {};
  return kernels::LayerNorm(in[0].toTensor(), Optional(in[2]), Optional(in[3]), in[4].toDouble());
}

// (query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa), where the first three
// are [rows, heads, length, head size].
at::Tensor Attention(const Stack& in) {
  const at::Tensor &q = in[0].toTensor(), &k = in[1].toTensor(), &v = in[2].toTensor();
  const bool covered =
      q.is_cpu() && in[3].isNone() && in[4].toDouble() == 0 && in[5].toBool() && q.dim() == 4 &&
      k.dim() == 4 && k.sizes() == v.sizes() && q.numel() > 0 && q.size(0) == k.size(0) &&
      q.sizes().slice(2) == k.sizes().slice(2) && q.dtype() == k.dtype() &&
      q.dtype() == v.dtype() && k.size(1) > 0 && q.size(1) % k.size(1) == 0 &&
      (in[6].isNone() || std::abs(in[6].toDouble() * std::sqrt(q.size(3)) - 1) < 1e-9);
  if (!covered) return {};
  const at::Tensor qkv =
      at::cat({q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)}, 2).flatten(2);
  return kernels::internal::GroupedAttention(qkv, qkv.new_empty({0}, at::kLong),
                                             {.heads = q.size(1), .kv_heads = k.size(1)})
      .unflatten(2, {q.size(1), q.size(3)})
      .transpose(1, 2);
}

// On the CPU oneDNN otherwise reorders a convolution's input and output, each way, and the layout
// then carries on through the norms, activations and pooling.
void UseChannelsLast(Node& convolution) {
  convolution.run = [run = std::move(convolution.run)](Stack& stack, const Pass& pass) {
    const at::Tensor images = stack[0].toTensor();
    if (images.is_cpu() && images.dim() == 4)
      stack[0] = images.contiguous(at::MemoryFormat::ChannelsLast);
    run(stack, pass);
  };
}

class Rewriter {
 public:
  explicit Rewriter(Graph& graph)
      : graph_(graph),
        aliases_(graph),
        producers_(FindProducers(graph)),
        readers_(graph.slots.size()),
        last_changes_(graph.slots.size(), -1) {
    const auto count = [&](int slot) { ++readers_[slot]; };
    for (const Node& node : graph.nodes) ForEachRead(node.arguments, count);
    ForEachRead(graph.outputs, count);
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      for (const int index : graph.nodes[i].written) {
        ForEachRead({graph.nodes[i].arguments[index]},
                    [&](int slot) { last_changes_[aliases_.GroupOf(slot)] = i; });
      }
    }
    bool normalizes = false;
    for (const Node& node : graph.nodes) normalizes |= node.name == "aten::batch_norm";
    channels_last_ = normalizes && std::ranges::none_of(graph.nodes, [&](const Node& it) {
                       return NeedsItsStrides(it);
                     });
  }

  void Rewrite(Node& node) {
    if (node.schema == nullptr || node.in_place || node.result() < 0) return;
    if (node.name == "aten::linear") Prefer(node, Linear);
    if (node.name == "aten::conv2d" && channels_last_) UseChannelsLast(node);
    if (node.name == "aten::layer_norm") Prefer(node, LayerNorm);
    if (node.name == "aten::scaled_dot_product_attention") Prefer(node, Attention);
    if (node.name == "aten::embedding") {
      // Gradients are summed in dense buffers.
      *node.Find("sparse") = Argument::Constant(false);
      Prefer(node, Embedding);
    }
    if (node.name == "aten::view" && node.Find("size") != nullptr && !ChangedAfter(node)) {
      // Strides may differ from those at export: by the device, by the mode, or by a kernel.
      Prefer(node, [](const Stack& in) { return in[0].toTensor().reshape(in[1].toIntVector()); });
    }
    if (node.name == "aten::cross_entropy_loss") FuseHead(node);
  }

 private:
  // Whether the node could fail or mean something else with other strides. A subgraph is not
  // searched.
  bool NeedsItsStrides(const Node& node) const {
    if (node.schema == nullptr) return !node.viewed.empty() || node.name.starts_with("wrap_");
    const auto is = [&](const char* part) { return absl::StrContains(node.name, part); };
    const bool reshapes = is("view") || is("reshape") || is("flatten") || is("contiguous");
    return is("stride") || is("_unsafe_view") || is("view_as") ||
           (reshapes && node.result() >= 0 && ChangedAfter(node));
  }

  bool ChangedAfter(const Node& view) const {
    return last_changes_[aliases_.GroupOf(view.result())] > &view - graph_.nodes.data();
  }

  // Returns the operator that produces `argument`, or null if anything else reads or changes it.
  const Node* SoleSource(const Argument& argument) const {
    const int slot = argument.slot;
    if (slot < 0 || producers_[slot] < 0 || readers_[slot] > 1 || aliases_.IsWritten(slot))
      return nullptr;
    const Node& node = graph_.nodes[producers_[slot]];
    return node.schema != nullptr ? &node : nullptr;
  }

  bool HasRows(const Argument& argument, int64_t classes) const {
    if (argument.slot < 0) return false;
    const SlotInfo& info = graph_.slots[argument.slot];
    return info.shape && !info.shape->empty() && info.shape->back() == classes;
  }

  // Fuses cross_entropy(linear(x).float().view(-1, classes), target) into one kernel.
  void FuseHead(Node& loss) const {
    const Argument* logits = loss.Find("self");
    const Argument& target = *loss.Find("target");
    const Argument &reduction = *loss.Find("reduction"), &ignored = *loss.Find("ignore_index");
    const Argument& smoothing = *loss.Find("label_smoothing");
    if (logits->slot < 0 || target.slot < 0 || graph_.slots[target.slot].dtype != at::kLong ||
        !loss.Find("weight")->is_none() || !reduction.is_constant() || !ignored.is_constant() ||
        reduction.constant.toInt() == at::Reduction::None || !smoothing.is_constant() ||
        smoothing.constant.toDouble() != 0) {
      return;
    }
    const SlotInfo& scores = graph_.slots[logits->slot];
    if (!scores.shape || scores.shape->size() != 2 || scores.shape->back() < kManyClasses ||
        scores.dtype != at::kFloat) {
      return;
    }
    const Node* source = nullptr;
    while ((source = SoleSource(*logits)) != nullptr && source->name != "aten::linear") {
      const bool keeps_rows =
          source->name == "aten::view" || source->name == "aten::reshape" ||
          source->name == "aten::flatten" || source->name == "aten::contiguous" ||
          (source->name == "aten::to" && graph_.slots[logits->slot].dtype == at::kFloat);
      logits = &source->arguments[0];
      if (!keeps_rows || !HasRows(*logits, scores.shape->back())) return;
    }
    if (source == nullptr || source->arguments[0].slot < 0 ||
        aliases_.IsWritten(source->arguments[0].slot))
      return;
    const kernels::CrossEntropyOptions options = {
        .ignore_index = ignored.constant.toInt(),
        .mean = reduction.constant.toInt() == at::Reduction::Mean};
    loss.arguments = {source->arguments[0], source->arguments[1], source->arguments[2], target};
    loss.schema = nullptr;
    loss.module = source->module;
    loss.run = [options](Stack& in, const Pass&) {
      kernels::CrossEntropyOptions with_bias = options;
      with_bias.bias = Optional(in[2]);
      const at::Tensor& x = in[0].toTensor();
      in = {kernels::LinearCrossEntropy(x.reshape({-1, x.size(-1)}), in[1].toTensor(),
                                        in[3].toTensor(), with_bias)};
    };
  }

  Graph& graph_;
  const Aliases aliases_;
  const std::vector<int> producers_;
  std::vector<int> readers_;
  std::vector<int> last_changes_;  // For each group of aliases, the last node that writes to it.
  bool channels_last_ = false;
};

}  // namespace

void UseKernels(Graph& graph) {
  Prune(graph, /*keep_effects=*/true);
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) rewriter.Rewrite(node);
  Prune(graph, /*keep_effects=*/true);
}

}  // namespace baton::exported::internal
