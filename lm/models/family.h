// A family of language models as plain data: how to read its config, its layer list, and its names
// in a file. Training, LoRA, export and generation are written once, for all families.
//
//   lm::TrainerProgram program;
//   program.families.push_back({.model_type = "mine", .describe = DescribeMine});
//   return lm::TrainerMain(argc, argv, program);
//
// examples/family defines a complete family.
#ifndef BATON_LM_MODELS_FAMILY_H_
#define BATON_LM_MODELS_FAMILY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "baton/lm/models/config.h"
#include "baton/module/layers.h"

namespace baton::lm {

// The layers, sizes and weight names of one model, as its family derives them from a config.
struct Architecture {
  // The model's layers. They take tokens of shape [rows, length], may read the named value
  // "positions", and end in an `nn::Head` that reads "target". LoRA adapts their `nn::Linear`
  // modules. Packing and the key/value cache rely on tokens interacting only in `nn::Attention`.
  module::Layers layers;
  // The number of token ids. Must be positive.
  int64_t vocabulary = 0;
  // The most tokens in a row: the model's context length. Must be positive.
  int64_t positions = 0;
  // The number of transformer blocks, the width of the residual stream, and the number of attention
  // heads. The trainer estimates memory and chooses defaults from the first two, and checks
  // `--layers`, `--width` and `--heads` against all three.
  int64_t depth = 0;
  int64_t width = 0;
  int64_t heads = 0;

  // Maps a parameter's name in `layers` to its key in a weights file, `key_prefix` included.
  // Default: the name itself.
  std::function<std::string(const std::string& name)> key;
  // The prefix of every key but the head's, such as "model.". A file may leave it out.
  std::string key_prefix;
  // Whether a file holds an `nn::Linear`'s weight as [in, out], as GPT-2's does.
  bool transposed = false;
  // Suffixes of the keys to skip when loading: tensors that old files have and the model does not
  // need.
  std::vector<std::string> ignored_keys;

  // The settings that must be unchanged for a run to resume. Default: `Config::values`, all the
  // values that were read from the config.
  std::map<std::string, std::string> settings;
};

// One kind of model, such as Llama. If several families in a list have the same `model_type`, the
// last is used, so a program can replace a built-in one.
struct Family {
  // The "model_type" in config.json that selects this family.
  std::string model_type;
  // Makes the architecture from a config. It must refuse, with `Config::Refuse` or
  // `Config::Expect`, any setting that would make `transformers` compute something else.
  std::function<Architecture(Config& config)> describe;
  // The config's keys that the trainer's `--dropout` sets.
  std::vector<std::string> dropout_keys;
};

// Returns the families gpt2, llama, mistral, qwen2 and qwen3.
std::vector<Family> BuiltInFamilies();

}  // namespace baton::lm

#endif  // BATON_LM_MODELS_FAMILY_H_
