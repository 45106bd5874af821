#include "baton/lm/models/llama.h"

#include <ATen/TensorOperators.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "baton/kernels/internal/normalization.h"
#include "baton/lm/models/rope.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/linear.h"
#include "baton/nn/norm.h"

namespace baton::lm::internal {
namespace {

// What a family fixes, and its values for the keys that a config leaves out.
struct Variant {
  int64_t vocabulary, inner, positions;
  int64_t kv_heads = 0;   // 0 for as many as the heads.
  int64_t head_size = 0;  // 0 for an even share of the width.
  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  bool head_norms = false;  // An RMSNorm over each head of the queries and keys.
  // The sliding window, or 0 for none, and the first layer that has it.
  int64_t window = 0, first_sliding = 0;
};

struct Shape {
  Variant variant;  // With the config's values in place of the defaults.
  int64_t width, heads;
  double epsilon, deviation, dropout;
  at::Tensor frequencies;
};

using Linear = std::shared_ptr<nn::Linear>;

Linear AddLinear(torch::nn::Module& to, const char* name, int64_t in, int64_t out, bool bias,
                 const Shape& s) {
  return to.register_module(
      name, std::make_shared<nn::Linear>(in, out, nn::LinearOptions{bias, s.deviation}));
}

struct SelfAttention : torch::nn::Module {
  SelfAttention(const Shape& s, int64_t window) {
    const Variant& v = s.variant;
    const int64_t head_size = v.head_size;
    qkv = {AddLinear(*this, "q_proj", s.width, s.heads * head_size, v.qkv_bias, s),
           AddLinear(*this, "k_proj", s.width, v.kv_heads * head_size, v.qkv_bias, s),
           AddLinear(*this, "v_proj", s.width, v.kv_heads * head_size, v.qkv_bias, s)};
    output = AddLinear(*this, "o_proj", s.heads * head_size, s.width, v.output_bias, s);
    std::shared_ptr<nn::Norm> q_norm, k_norm;
    if (v.head_norms) {
      q_norm = register_module("q_norm", std::make_shared<nn::RmsNorm>(head_size, s.epsilon));
      k_norm = register_module("k_norm", std::make_shared<nn::RmsNorm>(head_size, s.epsilon));
    }
    attention = register_module(
        "attention", std::make_shared<nn::Attention>(nn::AttentionOptions{
                         s.heads, v.kv_heads, s.frequencies, window, s.dropout, q_norm, k_norm}));
  }

  at::Tensor forward(const at::Tensor& x, const at::Tensor& positions) const {
    return output->forward(attention->forward(nn::Linear::Together(x, qkv), positions));
  }

  std::vector<Linear> qkv;
  Linear output;
  std::shared_ptr<nn::Attention> attention;
};

struct Mlp : torch::nn::Module {
  explicit Mlp(const Shape& s)
      : gate_up({AddLinear(*this, "gate_proj", s.width, s.variant.inner, s.variant.mlp_bias, s),
                 AddLinear(*this, "up_proj", s.width, s.variant.inner, s.variant.mlp_bias, s)}),
        down(AddLinear(*this, "down_proj", s.variant.inner, s.width, s.variant.mlp_bias, s)) {}

  at::Tensor forward(const at::Tensor& x) const {
    return down->forward(nn::Linear::Together(x, gate_up), nn::Activation::kSwiGlu);
  }

  std::vector<Linear> gate_up;
  Linear down;
};

struct Block : torch::nn::Module {
  Block(const Shape& s, int64_t window)
      : attention_norm(AddNorm("input_layernorm", s)),
        attention(register_module("self_attn", std::make_shared<SelfAttention>(s, window))),
        mlp_norm(AddNorm("post_attention_layernorm", s)),
        mlp(register_module("mlp", std::make_shared<Mlp>(s))) {}

  std::shared_ptr<nn::Norm> AddNorm(const char* name, const Shape& s) {
    return register_module(name, std::make_shared<nn::RmsNorm>(s.width, s.epsilon));
  }

  at::Tensor forward(at::Tensor x, const at::Tensor& positions) const {
    const at::Tensor attended = attention->forward(attention_norm->Branch(x, {}), positions);
    const at::Tensor fed = mlp->forward(mlp_norm->Branch(x, attended));
    return kernels::internal::AddBranch(x, fed);
  }

  std::shared_ptr<nn::Norm> attention_norm;
  std::shared_ptr<SelfAttention> attention;
  std::shared_ptr<nn::Norm> mlp_norm;
  std::shared_ptr<Mlp> mlp;
};

Shape ReadShape(Config& config, Variant v) {
  config.Expect("hidden_act", {"silu", "swish"});
  const int64_t width = config.Size("hidden_size", 4096);
  const int64_t heads = config.Size("num_attention_heads", 32);
  v.vocabulary = config.Size("vocab_size", v.vocabulary);
  v.inner = config.Size("intermediate_size", v.inner);
  v.positions = config.Size("max_position_embeddings", v.positions);
  constexpr char kKvHeads[] = "num_key_value_heads";
  v.kv_heads = config.Size(kKvHeads, v.kv_heads == 0 || config.Has(kKvHeads) ? heads : v.kv_heads);
  if (heads % v.kv_heads != 0) {
    config.Refuse(kKvHeads, absl::StrCat("it must divide the ", heads, " attention heads"));
  }
  if (v.head_size == 0 && config.Raw("head_dim").is_null() && width % heads != 0) {
    config.Refuse("num_attention_heads", absl::StrCat("it must divide the width, ", width));
  }
  v.head_size = config.Size("head_dim", v.head_size > 0 ? v.head_size : width / heads);
  return {v,
          width,
          heads,
          config.Fraction("rms_norm_eps", 1e-6),
          config.Positive("initializer_range", 0.02),
          config.Fraction("attention_dropout", 0),
          RopeFrequencies(config, v.head_size)};
}

// Each layer's window, or 0 where it has none.
std::vector<int64_t> ReadWindows(Config& config, const Variant& v, int64_t depth) {
  std::vector<int64_t> windows(depth);
  const nlohmann::json& types = config.Raw("layer_types");
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != depth)) {
    config.Refuse("layer_types", "it must name a type for each layer");
    return windows;
  }
  for (int64_t i = 0; i < depth; ++i) {
    const bool slides = types.is_null() ? i >= v.first_sliding : types[i] != "full_attention";
    if (slides) windows[i] = v.window;
    if (slides && !types.is_null() && (types[i] != "sliding_attention" || v.window == 0)) {
      config.Refuse("layer_types",
                    "only full_attention is implemented, and sliding_attention "
                    "where the config turns a sliding_window on");
    }
  }
  return windows;
}

// Returns "pad_token_id" as a row of the embedding. As in Python, a negative id counts from the
// end.
std::optional<int64_t> ReadPadding(Config& config, int64_t vocabulary) {
  const nlohmann::json& id = config.Raw("pad_token_id");
  if (id.is_number_integer() && id >= -vocabulary && id < vocabulary) {
    return (id.get<int64_t>() + vocabulary) % vocabulary;
  }
  if (!id.is_null()) config.Refuse("pad_token_id", "it must be an id below vocab_size, or null");
  return std::nullopt;
}

Architecture Describe(Config& config, const Variant& defaults) {
  const Shape s = ReadShape(config, defaults);
  const int64_t vocabulary = s.variant.vocabulary;
  const int64_t depth = config.Size("num_hidden_layers", 32, Config::kMostLayers);
  const std::vector<int64_t> windows = ReadWindows(config, s.variant, depth);
  const nn::EmbeddingOptions embedding = {ReadPadding(config, vocabulary), s.deviation};
  const bool tied = config.Flag("tie_word_embeddings", false);

  module::Layers layers;
  layers.Add("model.embed_tokens",
             [=] { return std::make_shared<nn::Embedding>(vocabulary, s.width, embedding); });
  for (int64_t i = 0; i < depth; ++i) {
    layers.Add(absl::StrCat("model.layers.", i),
               [s, window = windows[i]] { return std::make_shared<Block>(s, window); },
               {.reads = {"positions"}});
  }
  const auto make_head = [=] {
    return std::make_shared<nn::Head>(s.width, vocabulary,
                                      std::make_shared<nn::RmsNorm>(s.width, s.epsilon),
                                      nn::HeadOptions{.deviation = tied ? 0 : s.deviation});
  };
  layers.Add("lm_head", make_head, {.reads = {"target"}});
  if (tied) layers.Tie("model.embed_tokens.weight", "lm_head.weight");

  auto settings = config.values();
  settings["pad_token_id"] = absl::StrCat(embedding.padding_index.value_or(-1));
  settings["windows"] = s.variant.window > 0 ? absl::StrJoin(windows, " ") : "none";
  return {.layers = layers,
          .vocabulary = vocabulary,
          .positions = s.variant.positions,
          .depth = depth,
          .width = s.width,
          .heads = s.heads,
          .key =
              [](const std::string& name) {
                return absl::StrReplaceAll(name, {{"lm_head.norm.", "model.norm."}});
              },
          .key_prefix = "model.",
          .ignored_keys = {".rotary_emb.inv_freq"},
          .settings = settings};
}

// Returns the sliding window: 0, for none, if the key is null, and 4,096 tokens if it is absent.
int64_t ReadWindow(Config& config) {
  return config.Size("sliding_window", config.Has("sliding_window") ? 0 : 4096);
}

Variant QwenVariant(Config& config) {
  Variant v = {.vocabulary = 151936, .inner = 22016, .positions = 32768, .kv_heads = 32};
  if (config.Flag("use_sliding_window", false)) {
    v.window = ReadWindow(config);
    v.first_sliding =
        config.Raw("max_window_layers") == 0 ? 0 : config.Size("max_window_layers", 28);
  }
  return v;
}

Family FamilyOf(const char* model_type, Variant (*read_variant)(Config&)) {
  return {model_type,
          [read_variant](Config& config) { return Describe(config, read_variant(config)); },
          {"attention_dropout"}};
}

}  // namespace

Family LlamaFamily() {
  return FamilyOf("llama", [](Config& config) {
    Variant v = {.vocabulary = 32000, .inner = 11008, .positions = 2048};
    v.qkv_bias = v.output_bias = config.Flag("attention_bias", false);
    v.mlp_bias = config.Flag("mlp_bias", false);
    return v;
  });
}

Family MistralFamily() {
  return FamilyOf("mistral", [](Config& config) {
    return Variant{.vocabulary = 32000,
                   .inner = 14336,
                   .positions = 131072,
                   .kv_heads = 8,
                   .window = ReadWindow(config)};
  });
}

Family Qwen2Family() {
  return FamilyOf("qwen2", [](Config& config) {
    Variant v = QwenVariant(config);
    v.qkv_bias = true;
    return v;
  });
}

Family Qwen3Family() {
  return FamilyOf("qwen3", [](Config& config) {
    Variant v = QwenVariant(config);
    v.qkv_bias = v.output_bias = config.Flag("attention_bias", false);
    v.head_size = 128;
    v.head_norms = true;
    return v;
  });
}

}  // namespace baton::lm::internal
