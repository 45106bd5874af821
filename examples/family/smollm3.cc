// A trainer with one more family, in one file and on public targets alone: SmolLM3, which is Llama
// with no rotary positions in every fourth layer. It takes all the flags of //lm:train, so the
// family gets every layout, packing, LoRA, export and generation.

#include <ATen/TensorOperators.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <string>

#include "baton/lm/models/family.h"
#include "baton/lm/models/rope.h"
#include "baton/lm/trainer.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/linear.h"
#include "baton/nn/norm.h"

namespace {

namespace lm = baton::lm;
namespace nn = baton::nn;
using std::make_shared;

struct Shape {
  int64_t width, inner, head_size;
  double epsilon, deviation;
  nn::AttentionOptions attention;
};

// The modules have the names that they have in `transformers`, so their weights need no others.
struct Block : torch::nn::Module {
  explicit Block(const Shape& s) {
    const auto linear = [&](Module& parent, const char* name, int64_t in, int64_t out) {
      return parent.register_module(
          name, make_shared<nn::Linear>(in, out, nn::LinearOptions{.deviation = s.deviation}));
    };
    const auto norm = [&](const char* name) {
      return register_module(name, make_shared<nn::RmsNorm>(s.width, s.epsilon));
    };
    first_norm = norm("input_layernorm");
    Module& self_attn = *register_module("self_attn", make_shared<Module>());
    q = linear(self_attn, "q_proj", s.width, s.attention.heads * s.head_size);
    k = linear(self_attn, "k_proj", s.width, s.attention.kv_heads * s.head_size);
    v = linear(self_attn, "v_proj", s.width, s.attention.kv_heads * s.head_size);
    o = linear(self_attn, "o_proj", s.attention.heads * s.head_size, s.width);
    attention = register_module("attention", make_shared<nn::Attention>(s.attention));
    second_norm = norm("post_attention_layernorm");
    Module& mlp = *register_module("mlp", make_shared<Module>());
    gate = linear(mlp, "gate_proj", s.width, s.inner);
    up = linear(mlp, "up_proj", s.width, s.inner);
    down = linear(mlp, "down_proj", s.inner, s.width);
  }

  at::Tensor forward(at::Tensor x, const at::Tensor& positions) const {
    const at::Tensor qkv = nn::Linear::Together(first_norm->forward(x), {q, k, v});
    x = x + o->forward(attention->forward(qkv, positions));
    const at::Tensor gate_up = nn::Linear::Together(second_norm->forward(x), {gate, up});
    return x + down->forward(gate_up, nn::Activation::kSwiGlu);
  }

  std::shared_ptr<nn::Norm> first_norm, second_norm;
  std::shared_ptr<nn::Linear> q, k, v, o, gate, up, down;
  std::shared_ptr<nn::Attention> attention;
};

lm::Architecture Describe(lm::Config& config) {
  config.Expect("hidden_act", {"silu"});
  config.Expect("tie_word_embeddings", {true});
  for (const char* key : {"attention_bias", "mlp_bias", "use_sliding_window"}) {
    config.Expect(key, {false});
  }
  lm::Architecture model;
  model.vocabulary = config.Size("vocab_size", 128256);
  model.positions = config.Size("max_position_embeddings", 32768);
  model.depth = config.Size("num_hidden_layers", 36, lm::Config::kMostLayers);
  model.width = config.Size("hidden_size", 2048);
  model.heads = config.Size("num_attention_heads", 16);
  const int64_t head_size = config.Size("head_dim", model.width / model.heads);
  const Shape shape = {.width = model.width,
                       .inner = config.Size("intermediate_size", 11008),
                       .head_size = head_size,
                       .epsilon = config.Fraction("rms_norm_eps", 1e-6),
                       .deviation = config.Positive("initializer_range", 0.02),
                       .attention = {.heads = model.heads,
                                     .kv_heads = config.Size("num_key_value_heads", 4),
                                     .frequencies = lm::RopeFrequencies(config, head_size, 2e6),
                                     .dropout = config.Fraction("attention_dropout", 0)}};

  nn::EmbeddingOptions embedding = {.deviation = shape.deviation};
  if (const auto& id = config.Raw("pad_token_id"); !id.is_null())
    embedding.padding_index = id.get<int64_t>();
  model.layers.Add("model.embed_tokens", [=, rows = model.vocabulary] {
    return make_shared<nn::Embedding>(rows, shape.width, embedding);
  });
  // Despite its name, a 1 in this list means that the layer uses RoPE.
  const auto& rotates = config.Raw("no_rope_layers");
  const int64_t interval = config.Size("no_rope_layer_interval", 4);
  for (int64_t i = 0; i < model.depth; ++i) {
    Shape own = shape;
    if (rotates.is_null() ? (i + 1) % interval == 0 : rotates.at(i) == 0) {
      own.attention.frequencies.reset();
    }
    model.layers.Add("model.layers." + std::to_string(i), [own] { return make_shared<Block>(own); },
                     {.reads = {"positions"}});
  }
  const auto make_head = [shape, rows = model.vocabulary] {
    return make_shared<nn::Head>(shape.width, rows,
                                 make_shared<nn::RmsNorm>(shape.width, shape.epsilon),
                                 nn::HeadOptions{.deviation = 0});
  };
  model.layers.Add("lm_head", make_head, {.reads = {"target"}});
  model.layers.Tie("model.embed_tokens.weight", "lm_head.weight");
  model.key = [](const std::string& name) {
    return name == "lm_head.norm.weight" ? "model.norm.weight" : name;
  };
  return model;
}

}  // namespace

int main(int argc, char** argv) {
  lm::TrainerProgram program;
  program.families.push_back({"smollm3", Describe, {"attention_dropout"}});
  return lm::TrainerMain(argc, argv, program);
}
