#include "baton/examples/gpt/config_json.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/examples/gpt/json_file.h"

namespace gpt {
namespace {

using ::nlohmann::json;

// Reads values, and keeps the first error.
class Fields {
 public:
  explicit Fields(const json& object) : object_(object) {}

  // `transformers` lets the name that most models use override GPT-2's own.
  int64_t Size(std::string_view key, std::string_view alias, int64_t absent, int64_t most) {
    if (!alias.empty() && object_.contains(alias)) key = alias;
    if (!object_.contains(key)) return absent;
    const json& value = Field(object_, key);
    if (value.is_number_unsigned() && value >= 1 && value <= most) return value.get<int64_t>();
    Refuse(key, absl::StrCat("it must be a whole number from 1 to ", most));
    return absent;
  }

  double Fraction(std::string_view key, double absent) {
    if (!object_.contains(key)) return absent;
    const json& value = Field(object_, key);
    if (value.is_number() && value >= 0 && value < 1) return value.get<double>();
    Refuse(key, "it must be a number from 0 to below 1");
    return absent;
  }

  // The first of `values` is the default.
  void Expect(std::string_view key, std::initializer_list<json> values) {
    if (!object_.contains(key)) return;
    for (const json& value : values) {
      if (value == Field(object_, key)) return;
    }
    Refuse(key, absl::StrCat("this model implements only ", Quote(*values.begin())));
  }

  const absl::Status& status() const { return status_; }

 private:
  void Refuse(std::string_view key, std::string_view why) {
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat(key, " is ", Quote(Field(object_, key)), ", but ", why)));
  }

  const json& object_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Config> ConfigFromJson(const json& object) {
  Fields fields(object);
  fields.Expect("model_type", {"gpt2"});
  // Four names for the tanh GELU.
  fields.Expect("activation_function",
                {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast"});
  fields.Expect("tie_word_embeddings", {true});
  fields.Expect("scale_attn_weights", {true});
  fields.Expect("scale_attn_by_inverse_layer_idx", {false});
  fields.Expect("add_cross_attention", {false});
  fields.Expect("pruned_heads", {json::object(), nullptr});
  fields.Expect("quantization_config", {nullptr});

  Config config;
  config.layers = fields.Size("n_layer", "num_hidden_layers", 12, kMostLayers);
  config.width = fields.Size("n_embd", "hidden_size", 768, kLargestWidth);
  config.heads = fields.Size("n_head", "num_attention_heads", 12, kLargestWidth);
  config.vocab = fields.Size("vocab_size", "", 50257, kLargestTable);
  config.positions = fields.Size("n_positions", "max_position_embeddings", 1024, kLargestTable);
  if (!Field(object, "n_inner").is_null()) {
    config.inner = fields.Size("n_inner", "", 0, 4 * kLargestWidth);
  }
  config.dropout = fields.Fraction("resid_pdrop", 0.1);
  config.embedding_dropout = fields.Fraction("embd_pdrop", 0.1);
  config.attention_dropout = fields.Fraction("attn_pdrop", 0.1);
  config.norm_epsilon = fields.Fraction("layer_norm_epsilon", 1e-5);
  if (!fields.status().ok()) return fields.status();
  if (config.width % config.heads != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("n_head (", config.heads, ") must divide n_embd (", config.width, ")"));
  }
  return config;
}

json ConfigToJson(const Config& config, json original) {
  json result = std::move(original);
  // The defaults are ids of GPT-2's own vocabulary.
  if (result.empty()) result = {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};
  for (const char* stale : {"torch_dtype", "transformers_version", "_name_or_path", "auto_map"}) {
    result.erase(stale);
  }
  result.update({{"model_type", "gpt2"},
                 {"architectures", json::array({"GPT2LMHeadModel"})},
                 {"dtype", "float32"},
                 {"activation_function", "gelu_new"},
                 {"tie_word_embeddings", true},
                 {"n_layer", config.layers},
                 {"n_embd", config.width},
                 {"n_head", config.heads},
                 {"n_inner", config.inner ? json(*config.inner) : json()},
                 {"vocab_size", config.vocab},
                 {"n_positions", config.positions},
                 {"resid_pdrop", config.dropout},
                 {"embd_pdrop", config.embedding_dropout.value_or(config.dropout)},
                 {"attn_pdrop", config.attention_dropout.value_or(config.dropout)},
                 {"layer_norm_epsilon", config.norm_epsilon}});
  return result;
}

}  // namespace gpt
