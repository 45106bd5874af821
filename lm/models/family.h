// A family of language models as plain data: how to read its config, its layer list, and its names
// in a file. Training, LoRA, export and generation are written once, for all families.
//
//   lm::TrainerProgram program;
//   program.families.push_back({.model_type = "mine", .describe = DescribeMine});
//   return lm::TrainerMain(argc, argv, program);
//
// examples/family has a whole one.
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

// One model of a family.
struct Architecture {
  // They take tokens of shape [rows, length], may read the named value "positions", and end in an
  // `nn::Head` that reads "target". LoRA adapts their `nn::Linear` modules. Packing and generation
  // rely on tokens meeting only in `nn::Attention`.
  module::Layers layers;
  int64_t vocabulary = 0;
  // The most tokens in a row.
  int64_t positions = 0;
  // The blocks, the width of the residual stream, and the attention heads.
  int64_t depth = 0;
  int64_t width = 0;
  int64_t heads = 0;

  // A parameter's key in a file. Default: its name.
  std::function<std::string(const std::string& name)> key;
  // What the keys of all but the head start with, such as "model.". A file may leave it out.
  std::string key_prefix;
  // Whether a file holds an `nn::Linear`'s weight as [in, out], as GPT-2's does.
  bool transposed = false;
  // The endings of keys that old files have and the model does not need.
  std::vector<std::string> ignored_keys;

  // What a resume must find unchanged. Default: all the values that were read from the config.
  std::map<std::string, std::string> settings;
};

struct Family {
  // As in config.json.
  std::string model_type;
  // Must refuse, through the config, whatever would make `transformers` compute something else.
  std::function<Architecture(Config& config)> describe;
  // The config's keys that the trainer's `--dropout` sets.
  std::vector<std::string> dropout_keys;
};

// gpt2, llama, mistral, qwen2 and qwen3.
std::vector<Family> BuiltInFamilies();

}  // namespace baton::lm

#endif  // BATON_LM_MODELS_FAMILY_H_
