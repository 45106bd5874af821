// GPT-2 as a list of layers: the embedding, each block, and the head. It knows nothing of ranks.
#ifndef BATON_EXAMPLES_GPT_MODEL_H_
#define BATON_EXAMPLES_GPT_MODEL_H_

#include <cstdint>
#include <optional>

#include "baton/dist/pipeline/loss.h"
#include "baton/module/layers.h"

namespace gpt {

struct Config {
  int64_t layers = 4;
  int64_t width = 128;
  int64_t heads = 4;
  int64_t vocab = 256;
  int64_t positions = 128;
  double dropout = 0;
  double norm_epsilon = 1e-5;
  // The width inside a block's MLP. Default: four times `width`.
  std::optional<int64_t> inner;
  // On the embedding's output and on the attention weights. Default: `dropout`, which is on what
  // joins the residual stream.
  std::optional<double> embedding_dropout;
  std::optional<double> attention_dropout;
};

// Takes tokens of shape [sequences, length], and the named value "target" of the same shape. Gives
// the summed cross-entropy, or, if the target is empty, the logits for each sequence's next token.
baton::module::Layers MakeLayers(const Config& config);

baton::dist::Loss TokenLoss(const baton::module::Values& outputs);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_MODEL_H_
