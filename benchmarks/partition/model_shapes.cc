#include "baton/benchmarks/partition/model_shapes.h"

namespace baton::partition {
namespace {

constexpr double kFlops = 150e12;
constexpr double kMemoryBytesPerSecond = 1.5e12;
constexpr int64_t kValueBytes = 2;   // bf16.
constexpr int64_t kStateBytes = 16;  // With a gradient, an fp32 copy and AdamW's two moments.

double Seconds(int64_t multiply_adds) { return 2 * static_cast<double>(multiply_adds) / kFlops; }

// An update reads and writes the state once.
LayerProfile Holding(int64_t parameters) {
  return {.update = 2 * static_cast<double>(kStateBytes * parameters) / kMemoryBytesPerSecond,
          .parameter_bytes = kValueBytes * parameters,
          .state_bytes = kStateBytes * parameters};
}

}  // namespace

Profile ProfileOf(const ModelShape& shape) {
  const int64_t tokens = shape.context * shape.sequences;
  const int64_t table = shape.vocabulary * shape.width;
  const int64_t weights =
      shape.width * (2 * shape.width + 2 * shape.key_width + shape.mlp_matrices * shape.hidden);
  // Two products, each halved by the causal mask. Their backward is all input gradient.
  const double attention = Seconds(tokens * shape.context * shape.width);

  LayerProfile embed = Holding(shape.tied ? 0 : table);
  embed.output_bytes = kValueBytes * tokens * shape.width;
  embed.forward = embed.weight =
      2 * static_cast<double>(embed.output_bytes) / kMemoryBytesPerSecond;

  LayerProfile block = Holding(weights);
  block.weight = Seconds(tokens * weights);
  block.forward = block.weight + attention;
  block.input = block.weight + 2 * attention;
  block.activation_bytes =
      kValueBytes * tokens *
      (6 * shape.width + 2 * shape.key_width + shape.mlp_matrices * shape.hidden);
  block.output_bytes = embed.output_bytes;

  LayerProfile head = Holding(shape.tied ? 0 : table);
  head.forward = head.input = head.weight = Seconds(tokens * table);
  head.activation_bytes = kValueBytes * tokens * (shape.width + shape.vocabulary);

  Profile profile = {.layers = {embed},
                     .transfer_latency = 20e-6,
                     .transfer_bytes_per_second = 25e9,
                     .all_reduce_bytes_per_second = 12.5e9,
                     .split_overhead = 20e-6};
  profile.layers.insert(profile.layers.end(), shape.blocks, block);
  profile.layers.push_back(head);
  if (shape.tied) {
    const LayerProfile shared = Holding(table);
    profile.ties.push_back(
        {{0, shape.blocks + 1}, shared.parameter_bytes, shared.state_bytes, shared.update});
  }
  return profile;
}

}  // namespace baton::partition
