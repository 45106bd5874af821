#include "baton/dist/layout/transformer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"

namespace baton::dist::internal {
namespace {

using checkpoint::LayerCosts;
using partition::LayerProfile;

// The costs of one microbatch on the first tensor rank, which has the largest share.
class Estimate {
 public:
  Estimate(const Transformer& model, const Training& training, const Accelerator& accelerator,
           const Cluster& cluster, int tensor, int64_t samples)
      : model_(model),
        training_(training),
        accelerator_(accelerator),
        tokens_(Real(samples) * Real(training.context)),
        width_(Real(model.width)),
        element_(training.bf16 ? 2 : 4),
        keys_(Share(model.kv_heads, tensor) * Real(model.head_size)),
        queries_(keys_ * Real(model.heads) / Real(model.kv_heads)),
        hidden_(Share(model.hidden, tensor)),
        expanded_(hidden_ * (model.gated ? 2 : 1)),
        classes_(Share(model.vocabulary, tensor)),
        sum_(cluster.LinkWithin(tensor).AllReduceSeconds(element_ * tokens_ * width_, tensor)) {}

  partition::Profile Profile() const {
    partition::Profile profile = {.layers = {Embedding()}, .split_overhead = 20e-6};
    for (int block = 0; block < model_.blocks; ++block) {
      profile.layers.emplace_back(Block()).name = absl::StrCat("block.", block);
    }
    profile.layers.push_back(Head());
    if (model_.tied) {
      const LayerProfile table = Holding(classes_ * width_);
      profile.ties.push_back(
          {{0, model_.blocks + 1}, table.parameter_bytes, table.state_bytes, table.update});
    }
    return profile;
  }

  // Selective recomputation repeats only the norms, whose outputs it spares.
  std::vector<LayerCosts> Recomputation() const {
    std::vector<LayerCosts> all;
    for (const LayerProfile& layer : Profile().layers) {
      const int64_t bytes = layer.activation_bytes;
      const int64_t norms = std::min(Bytes(Stream()), bytes / 2);
      all.push_back({.name = layer.name,
                     .none = {0, bytes},
                     .selective = {Streaming(4 * Real(norms)), bytes - norms},
                     .full = {layer.forward, std::min(Bytes(Stream()), bytes)}});
    }
    return all;
  }

 private:
  static double Real(int64_t count) { return static_cast<double>(count); }
  static double Share(int64_t count, int ranks) { return std::ceil(Real(count) / ranks); }
  static int64_t Bytes(double bytes) { return std::llround(std::min(bytes, 0x1p60)); }

  bool frozen() const { return training_.lora_rank > 0; }
  // The residual stream stays in fp32.
  double Stream() const { return 4 * tokens_ * width_; }
  double Products(double weights) const { return 2 * tokens_ * weights / accelerator_.flops; }
  double Streaming(double bytes) const { return bytes / accelerator_.memory_bytes_per_second; }

  // A trained weight has a gradient and two moments, all in fp32. The norm and the update read or
  // write eight such tensors.
  LayerProfile Holding(double weights, double adapters = 0) const {
    const double trained = 4 * (frozen() ? adapters : weights);
    const double fixed = frozen() ? element_ * weights : 0;
    return {.update = Streaming(8 * trained),
            .parameter_bytes = Bytes(fixed + trained),
            .state_bytes = Bytes(fixed + 4 * trained)};
  }

  LayerProfile Embedding() const {
    LayerProfile layer = Holding(model_.tied ? 0 : classes_ * width_);
    layer.name = "embedding";
    layer.forward = Streaming(2 * Stream()) + sum_;
    layer.weight = frozen() ? 0 : Streaming(2 * Stream());
    layer.output_bytes = Bytes(Stream());
    return layer;
  }

  LayerProfile Block() const {
    const double outputs = 2 * queries_ + 2 * keys_ + expanded_ + hidden_;
    const double adapters = Real(training_.lora_rank) * (outputs + (model_.gated ? 7 : 4) * width_);
    LayerProfile layer = Holding(outputs * width_, adapters);
    // Two norms' inputs and outputs, attention's input and output, and the activation's input.
    const double saved =
        2 * Stream() + element_ * tokens_ * (2 * width_ + 2 * queries_ + 2 * keys_ + expanded_);
    // Attention has two products, each halved by the causal mask. Its backward has five.
    const double attention = Products(Real(training_.context) * queries_);
    const double either_way = Products(outputs * width_ + adapters) + 2 * sum_;
    layer.forward = either_way + attention + Streaming(2 * saved);
    layer.input = either_way + 2.5 * attention + Streaming(4 * saved);
    layer.weight = Products(frozen() ? adapters : outputs * width_);
    layer.activation_bytes = layer.workspace_bytes = Bytes(saved);
    // The I pass adds the gradients of the products' outputs, and frees the inputs of attention and
    // of the norms.
    layer.deferred_bytes =
        Bytes(std::max(element_ * tokens_ * (expanded_ + 2 * width_) - 2 * Stream(), 0.0));
    layer.output_bytes = Bytes(Stream());
    return layer;
  }

  LayerProfile Head() const {
    LayerProfile layer = Holding(model_.tied ? 0 : classes_ * width_);
    layer.name = "head";
    layer.forward = Products(classes_ * width_) + Streaming(16 * tokens_ * classes_);
    layer.input = Products(classes_ * width_) + sum_;
    layer.weight = frozen() ? 0 : Products(classes_ * width_);
    // The chunked loss keeps the smaller of the logits' gradient, and the input's and the weight's.
    const double gradients = Stream() + (frozen() ? 0 : 4 * classes_ * width_);
    layer.activation_bytes = Bytes(Stream() + element_ * tokens_ * width_ +
                                   std::min(element_ * tokens_ * classes_, gradients));
    // A chunk's logits and their logarithms in fp32, and their gradient; and the weight in bf16.
    const double chunk = std::min(tokens_ * classes_, 0x1p27);
    layer.workspace_bytes =
        Bytes((8 + element_) * chunk + (training_.bf16 && !frozen() ? 2 * classes_ * width_ : 0));
    return layer;
  }

  const Transformer& model_;
  const Training& training_;
  const Accelerator& accelerator_;
  const double tokens_, width_;
  const double element_;  // The bytes of a product's operand.
  // This rank's share of each kind of feature.
  const double keys_, queries_, hidden_, expanded_, classes_;
  const double sum_;  // The seconds of one all-reduce over the tensor ranks.
};

}  // namespace

ModelCosts EstimateCosts(const Transformer& model, const Training& training,
                         const Accelerator& accelerator, const Cluster& cluster) {
  return {
      .layers = model.blocks + 2,
      .most_tensor_ranks =
          static_cast<int>(std::min({model.kv_heads, model.hidden, model.vocabulary})),
      .profile =
          [=](int tensor, int64_t samples) {
            return Estimate(model, training, accelerator, cluster, tensor, samples).Profile();
          },
      .recomputation =
          [=](int tensor, int64_t samples) {
            return Estimate(model, training, accelerator, cluster, tensor, samples).Recomputation();
          }};
}

}  // namespace baton::dist::internal
