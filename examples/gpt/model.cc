#include "baton/examples/gpt/model.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/nn/module.h>

#include <cmath>
#include <memory>

#include "absl/strings/str_cat.h"
#include "baton/kernels/attention.h"
#include "baton/kernels/cross_entropy.h"
#include "baton/kernels/embedding.h"
#include "baton/kernels/layer_norm.h"
#include "baton/kernels/linear.h"

namespace gpt {
namespace {

namespace kernels = ::baton::kernels;
using ::torch::nn::Module;

constexpr double kInitialDeviation = 0.02;

at::Tensor Random(int64_t rows, int64_t columns, double deviation = kInitialDeviation) {
  return at::empty({rows, columns}).normal_(0, deviation);
}

struct Dense : Module {
  Dense(int64_t in, int64_t out, double deviation = kInitialDeviation)
      : weight(register_parameter("weight", Random(out, in, deviation))),
        bias(register_parameter("bias", at::zeros(out))) {}

  at::Tensor forward(const at::Tensor& x) const { return kernels::Linear(x, weight, bias); }

  at::Tensor weight, bias;
};

struct Norm : Module {
  explicit Norm(const Config& config)
      : epsilon(config.norm_epsilon),
        weight(register_parameter("weight", at::ones(config.width))),
        bias(register_parameter("bias", at::zeros(config.width))) {}

  at::Tensor forward(const at::Tensor& x) const {
    return kernels::LayerNorm(x, weight, bias, epsilon);
  }

  double epsilon;
  at::Tensor weight, bias;
};

struct Embedding : Module {
  explicit Embedding(const Config& config)
      : dropout(config.embedding_dropout.value_or(config.dropout)),
        tokens(register_parameter("tokens", Random(config.vocab, config.width))),
        positions(register_parameter("positions", Random(config.positions, config.width))) {}

  at::Tensor forward(const at::Tensor& input) const {
    const at::Tensor places = at::arange(input.size(1), input.options());
    const at::Tensor x = kernels::Embedding(tokens, input) + kernels::Embedding(positions, places);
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
        up(register_module("up", std::make_shared<Dense>(c.width, Inner(c)))),
        down(register_module("down", std::make_shared<Dense>(Inner(c), c.width, Residual(c)))) {}

  static int64_t Inner(const Config& c) { return c.inner.value_or(4 * c.width); }

  // GPT-2 starts what joins the residual stream smaller, by the number of such branches.
  static double Residual(const Config& c) { return kInitialDeviation / std::sqrt(2 * c.layers); }

  at::Tensor forward(at::Tensor x) const {
    const double attention_dropout =
        is_training() ? config.attention_dropout.value_or(config.dropout) : 0;
    const at::Tensor attended =
        kernels::CausalAttention(qkv->forward(ln_1->forward(x)), config.heads, attention_dropout);
    x = x + at::dropout(mix->forward(attended), config.dropout, is_training());
    const at::Tensor hidden = up->forward(ln_2->forward(x));
    const at::Tensor fed = kernels::GeluLinear(hidden, down->weight, down->bias);
    return x + at::dropout(fed, config.dropout, is_training());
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
    if (target.numel() == 0) return kernels::Linear(ln_f->forward(x.select(1, -1)), weight);
    return kernels::LinearCrossEntropy(ln_f->forward(x), weight, target, {.mean = false});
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
