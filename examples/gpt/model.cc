#include "baton/examples/gpt/model.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/nn/module.h>

#include <cmath>
#include <memory>

#include "absl/strings/str_cat.h"

namespace gpt {
namespace {

using ::torch::nn::Module;

constexpr double kInitialDeviation = 0.02;

at::Tensor Random(int64_t rows, int64_t columns, double deviation = kInitialDeviation) {
  return at::empty({rows, columns}).normal_(0, deviation);
}

struct Dense : Module {
  Dense(int64_t in, int64_t out, double deviation = kInitialDeviation)
      : weight(register_parameter("weight", Random(out, in, deviation))),
        bias(register_parameter("bias", at::zeros(out))) {}

  at::Tensor forward(const at::Tensor& x) const { return at::linear(x, weight, bias); }

  at::Tensor weight, bias;
};

struct Norm : Module {
  explicit Norm(const Config& config)
      : epsilon(config.norm_epsilon),
        weight(register_parameter("weight", at::ones(config.width))),
        bias(register_parameter("bias", at::zeros(config.width))) {}

  at::Tensor forward(const at::Tensor& x) const {
    return at::layer_norm(x, weight.sizes(), weight, bias, epsilon);
  }

  double epsilon;
  at::Tensor weight, bias;
};

struct Embedding : Module {
  explicit Embedding(const Config& config)
      : dropout(config.dropout),
        tokens(register_parameter("tokens", Random(config.vocab, config.width))),
        positions(register_parameter("positions", Random(config.positions, config.width))) {}

  at::Tensor forward(const at::Tensor& input) const {
    const at::Tensor x = at::embedding(tokens, input) + positions.narrow(0, 0, input.size(1));
    return at::dropout(x, dropout, is_training());
  }

  double dropout;
  at::Tensor tokens, positions;
};

struct Block : Module {
  explicit Block(const Config& c)
      : config(c),
        ln_1(register_module("ln_1", std::make_shared<Norm>(c))),
        qkv(register_module("qkv", std::make_shared<Dense>(c.width, 3 * c.width))),
        mix(register_module("mix", std::make_shared<Dense>(c.width, c.width, Residual(c)))),
        ln_2(register_module("ln_2", std::make_shared<Norm>(c))),
        up(register_module("up", std::make_shared<Dense>(c.width, 4 * c.width))),
        down(register_module("down", std::make_shared<Dense>(4 * c.width, c.width, Residual(c)))) {}

  // GPT-2 starts what joins the residual stream smaller, by the number of such branches.
  static double Residual(const Config& c) { return kInitialDeviation / std::sqrt(2 * c.layers); }

  at::Tensor Attend(const at::Tensor& x) const {
    const auto parts = qkv->forward(x).unflatten(2, {3, config.heads, -1}).unbind(2);
    const at::Tensor attended = at::scaled_dot_product_attention(
        parts[0].transpose(1, 2), parts[1].transpose(1, 2), parts[2].transpose(1, 2), {},
        is_training() ? config.dropout : 0, /*is_causal=*/true);
    return mix->forward(attended.transpose(1, 2).flatten(2));
  }

  at::Tensor forward(at::Tensor x) const {
    x = x + at::dropout(Attend(ln_1->forward(x)), config.dropout, is_training());
    const at::Tensor hidden = at::gelu(up->forward(ln_2->forward(x)), "tanh");
    return x + at::dropout(down->forward(hidden), config.dropout, is_training());
  }

  Config config;
  std::shared_ptr<Norm> ln_1;
  std::shared_ptr<Dense> qkv, mix;
  std::shared_ptr<Norm> ln_2;
  std::shared_ptr<Dense> up, down;
};

struct Head : Module {
  // The tie gives the weight its values.
  explicit Head(const Config& config)
      : ln_f(register_module("ln_f", std::make_shared<Norm>(config))),
        weight(register_parameter("weight", at::empty({config.vocab, config.width}))) {}

  at::Tensor forward(const at::Tensor& x, const at::Tensor& target) const {
    if (target.numel() == 0) return at::linear(ln_f->forward(x.select(1, -1)), weight);
    const at::Tensor logits = at::linear(ln_f->forward(x), weight).flatten(0, 1);
    return at::cross_entropy_loss(logits, target.flatten(), {}, at::Reduction::Sum);
  }

  std::shared_ptr<Norm> ln_f;
  at::Tensor weight;
};

}  // namespace

baton::module::Layers MakeLayers(const Config& config) {
  baton::module::Layers layers;
  layers.Add("embed", [config] { return std::make_shared<Embedding>(config); });
  for (int64_t i = 0; i < config.layers; ++i) {
    layers.Add(absl::StrCat("h.", i), [config] { return std::make_shared<Block>(config); });
  }
  layers.Add("head", [config] { return std::make_shared<Head>(config); }, {.reads = {"target"}});
  layers.Tie("embed.tokens", "head.weight");
  return layers;
}

baton::dist::Loss TokenLoss(const baton::module::Values& outputs) {
  return {outputs.positional[0], static_cast<double>(outputs.named.at("target").numel())};
}

}  // namespace gpt
