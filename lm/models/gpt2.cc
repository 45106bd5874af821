// Saved runs hold these modules' names, and the initial weights depend on those names and on the
// order of the random draws. So neither may change.
#include "baton/lm/models/gpt2.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/dropout.h>
#include <torch/nn/module.h>

#include <cmath>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "baton/kernels/embedding.h"
#include "baton/kernels/internal/normalization.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/internal/initialization.h"
#include "baton/nn/linear.h"
#include "baton/nn/norm.h"

namespace baton::lm::internal {
namespace {

constexpr double kDeviation = 0.02;

struct Shape {
  int64_t depth, width, heads, vocabulary, positions, inner;
  double residual_dropout, embedding_dropout, attention_dropout, epsilon;
};

// The token embedding is a base class, not a submodule, so that its name is "embed.tokens".
struct Embeddings : nn::Embedding {
  explicit Embeddings(const Shape& s)
      : nn::Embedding(s.vocabulary, s.width, {.deviation = kDeviation, .weight_name = "tokens"}),
        dropout(s.embedding_dropout),
        places(register_parameter("positions",
                                  nn::internal::NormalMatrix(s.positions, s.width, kDeviation))) {}

  at::Tensor forward(const at::Tensor& input, at::Tensor positions) const {
    if (positions.numel() == 0) positions = at::arange(input.size(1), input.options());
    const at::Tensor x =
        nn::Embedding::forward(input) + kernels::internal::PaddedEmbedding(places, positions, -1);
    return at::dropout(x, dropout, is_training());
  }

  double dropout;
  at::Tensor places;
};

struct Block : torch::nn::Module {
  explicit Block(const Shape& s) : dropout(s.residual_dropout) {
    const auto linear = [&](const char* name, int64_t in, int64_t out, double deviation) {
      return register_module(
          name, std::make_shared<nn::Linear>(in, out, nn::LinearOptions{true, deviation}));
    };
    // What joins the residual stream starts smaller, by the number of such branches.
    const double residual = kDeviation / std::sqrt(2 * s.depth);
    ln_1 = register_module("ln_1", std::make_shared<nn::LayerNorm>(s.width, s.epsilon));
    qkv = linear("qkv", s.width, 3 * s.width, kDeviation);
    attention =
        register_module("attention", std::make_shared<nn::Attention>(nn::AttentionOptions{
                                         .heads = s.heads, .dropout = s.attention_dropout}));
    mix = linear("mix", s.width, s.width, residual);
    ln_2 = register_module("ln_2", std::make_shared<nn::LayerNorm>(s.width, s.epsilon));
    up = linear("up", s.width, s.inner, kDeviation);
    down = linear("down", s.inner, s.width, residual);
  }

  at::Tensor forward(at::Tensor x, const at::Tensor& positions) const {
    const at::Tensor attended = attention->forward(qkv->forward(ln_1->Branch(x, {})), positions);
    const at::Tensor mixed = at::dropout(mix->forward(attended), dropout, is_training());
    const at::Tensor fed =
        down->forward(up->forward(ln_2->Branch(x, mixed)), nn::Activation::kGelu);
    return kernels::internal::AddBranch(x, at::dropout(fed, dropout, is_training()));
  }

  double dropout;
  std::shared_ptr<nn::Norm> ln_1, ln_2;
  std::shared_ptr<nn::Linear> qkv, mix, up, down;
  std::shared_ptr<nn::Attention> attention;
};

Shape ReadShape(Config& config) {
  // Four names for the tanh GELU.
  config.Expect("activation_function",
                {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast"});
  config.Expect("tie_word_embeddings", {true});
  config.Expect("scale_attn_weights", {true});
  config.Expect("scale_attn_by_inverse_layer_idx", {false});
  config.Expect("add_cross_attention", {false});
  config.Expect("pruned_heads", {nlohmann::json::object(), nullptr});

  // `transformers` lets the name that most models use override GPT-2's own.
  const auto either = [&](const char* own, const char* usual) {
    return config.Has(usual) ? usual : own;
  };
  Shape s = {};
  s.depth = config.Size(either("n_layer", "num_hidden_layers"), 12, Config::kMostLayers);
  s.width = config.Size(either("n_embd", "hidden_size"), 768);
  s.heads = config.Size(either("n_head", "num_attention_heads"), 12);
  if (s.width % s.heads != 0) {
    config.Refuse(either("n_head", "num_attention_heads"),
                  absl::StrCat("it must divide the width, ", s.width));
  }
  s.vocabulary = config.Size("vocab_size", 50257);
  s.positions = config.Size(either("n_positions", "max_position_embeddings"), 1024);
  s.inner = config.Size("n_inner", 4 * s.width);
  s.residual_dropout = config.Fraction("resid_pdrop", 0.1);
  s.embedding_dropout = config.Fraction("embd_pdrop", 0.1);
  s.attention_dropout = config.Fraction("attn_pdrop", 0.1);
  s.epsilon = config.Fraction("layer_norm_epsilon", 1e-5);
  return s;
}

std::string Key(const std::string& name) {
  if (name == "head.weight") return "lm_head.weight";
  return "transformer." + absl::StrReplaceAll(name, {{"embed.tokens", "wte.weight"},
                                                     {"embed.positions", "wpe.weight"},
                                                     {".qkv.", ".attn.c_attn."},
                                                     {".mix.", ".attn.c_proj."},
                                                     {".up.", ".mlp.c_fc."},
                                                     {".down.", ".mlp.c_proj."},
                                                     {"head.", ""}});
}

Architecture Describe(Config& config) {
  const Shape s = ReadShape(config);
  module::Layers layers;
  layers.Add("embed", [s] { return std::make_shared<Embeddings>(s); }, {.reads = {"positions"}});
  for (int64_t i = 0; i < s.depth; ++i) {
    layers.Add(absl::StrCat("h.", i), [s] { return std::make_shared<Block>(s); },
               {.reads = {"positions"}});
  }
  const auto make_head = [s] {
    return std::make_shared<nn::Head>(s.width, s.vocabulary,
                                      std::make_shared<nn::LayerNorm>(s.width, s.epsilon),
                                      nn::HeadOptions{.norm_name = "ln_f", .deviation = 0});
  };
  layers.Add("head", make_head, {.reads = {"target"}});
  layers.Tie("embed.tokens", "head.weight");
  return {.layers = layers,
          .vocabulary = s.vocabulary,
          .positions = s.positions,
          .depth = s.depth,
          .width = s.width,
          .heads = s.heads,
          .key = Key,
          .key_prefix = "transformer.",
          .transposed = true,
          .ignored_keys = {".attn.bias", ".attn.masked_bias"},
          .settings = {{"layers", absl::StrCat(s.depth)},
                       {"width", absl::StrCat(s.width)},
                       {"heads", absl::StrCat(s.heads)},
                       {"vocab", absl::StrCat(s.vocabulary)},
                       {"n_inner", absl::StrCat(s.inner)},
                       {"dropout", absl::StrCat(s.residual_dropout)},
                       {"embd_pdrop", absl::StrCat(s.embedding_dropout)},
                       {"attn_pdrop", absl::StrCat(s.attention_dropout)},
                       {"layer_norm_epsilon", absl::StrCat(s.epsilon)}}};
}

}  // namespace

Family Gpt2Family() { return {"gpt2", Describe, {"resid_pdrop", "embd_pdrop", "attn_pdrop"}}; }

}  // namespace baton::lm::internal
