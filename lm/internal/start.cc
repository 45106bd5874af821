#include "baton/lm/internal/start.h"

#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/base/flag_checker.h"
#include "baton/lm/data/dataset.h"
#include "baton/lm/hub/hub.h"
#include "baton/lm/internal/fit.h"
#include "baton/lm/internal/generation_config.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/tokenizer_files.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;
using base::internal::FlagChecker;
using ::nlohmann::json;

absl::Status OpenNewModel(const TrainerFlags& flags, const TrainerProgram& program, Start& start) {
  const int64_t width = flags.width.value_or(128);
  const int64_t heads = flags.heads.value_or(4);
  const int64_t vocabulary = flags.vocab.value_or(256);
  FlagChecker check;
  check.Require(width % heads == 0, "--heads (", heads, ") must divide --width (", width, ")");
  ABSL_RETURN_IF_ERROR(check.status());
  // The token ids are null because their defaults are ids of GPT-2's own vocabulary.
  json config = {{"model_type", "gpt2"},
                 {"architectures", json::array({"GPT2LMHeadModel"})},
                 {"activation_function", "gelu_new"},
                 {"tie_word_embeddings", true},
                 {"layer_norm_epsilon", 1e-5},
                 {"n_layer", flags.layers.value_or(4)},
                 {"n_embd", width},
                 {"n_head", heads},
                 {"n_inner", nullptr},
                 {"vocab_size", vocabulary},
                 {"n_positions", flags.context.value_or(64)},
                 {"bos_token_id", nullptr},
                 {"eos_token_id", nullptr}};
  ABSL_ASSIGN_OR_RETURN(
      start.model, DescribeModel(std::move(config), program.families, flags.dropout.value_or(0)));
  if (!HoldsTokens(flags.data)) {
    start.tokenizer = Tokenizer::Bytes(vocabulary);
    start.files = start.tokenizer->files();
  }
  return absl::OkStatus();
}

absl::Status CheckShapeFlags(const TrainerFlags& flags, const Architecture& model) {
  FlagChecker check;
  const auto same = [&](const char* flag, std::optional<int64_t> given, int64_t own) {
    check.Require(given.value_or(own) == own, "--", flag, " is ", given.value_or(own),
                  ", but the model of --init has ", own, ". Leave the flag out");
  };
  same("layers", flags.layers, model.depth);
  same("width", flags.width, model.width);
  same("heads", flags.heads, model.heads);
  same("vocab", flags.vocab, model.vocabulary);
  check.Require(flags.context.value_or(0) <= model.positions, "--context is ",
                flags.context.value_or(0), ", but the model of --init has only ", model.positions,
                " positions");
  return check.status();
}

absl::Status OpenInit(const TrainerFlags& flags, const TrainerProgram& program, bool resuming,
                      Start& start) {
  const auto found = FindModel(flags.init, flags.random_init ? Wanted::kShape : Wanted::kModel);
  ABSL_RETURN_IF_ERROR(base::Within("--init", found.status()));
  const fs::path& folder = start.folder = *found;
  ABSL_ASSIGN_OR_RETURN(start.model, ReadModel(folder, program.families, flags.dropout));
  ABSL_RETURN_IF_ERROR(CheckShapeFlags(flags, start.model.architecture));
  if (!flags.random_init) {
    ABSL_ASSIGN_OR_RETURN(start.pretrained,
                          InspectWeights(folder, start.model, !resuming || flags.lora()));
  }
  ABSL_ASSIGN_OR_RETURN(start.files, ReadTokenizerFiles(folder));
  if (auto generation = base::ReadFile(folder / kGenerationConfig); generation.ok()) {
    start.files[kGenerationConfig] = *std::move(generation);
  }
  auto tokenizer = Tokenizer::Open(folder);
  const bool needed =
      !HoldsTokens(flags.data) || (!flags.valid_data.empty() && !HoldsTokens(flags.valid_data));
  if (!tokenizer.ok()) return needed ? tokenizer.status() : absl::OkStatus();
  start.tokenizer = *std::move(tokenizer);
  if (program.allow_larger_tokenizer) return absl::OkStatus();
  // A bad generation config or tokenizer would otherwise fail only once training has finished.
  ABSL_RETURN_IF_ERROR(ReadGenerationConfig(folder, start.model.config).status());
  return CheckTokenizerFits(*start.tokenizer, start.model, folder);
}

absl::Status CheckLoraFlags(const TrainerFlags& flags, const json& config) {
  FlagChecker check;
  const auto same = [&](const char* flag, const char* key, bool agrees) {
    check.Require(agrees, "--", flag, " differs from the ", key, " of --adapter, which is ",
                  Quote(Field(config, key)), ". Leave the flag out");
  };
  same("lora_rank", "r", flags.lora_rank == 0 || Field(config, "r") == flags.lora_rank);
  same("lora_alpha", "lora_alpha",
       !flags.lora_alpha || Field(config, "lora_alpha") == *flags.lora_alpha);
  same("lora_dropout", "lora_dropout",
       !flags.lora_dropout || Field(config, "lora_dropout") == *flags.lora_dropout);
  const json& modules = Field(config, "target_modules");
  same("lora_targets", "target_modules",
       flags.lora_targets.empty() ||
           std::set<json>(modules.begin(), modules.end()) ==
               std::set<json>(flags.lora_targets.begin(), flags.lora_targets.end()));
  return check.status();
}

absl::Status OpenAdapter(const TrainerFlags& flags, Start& start) {
  if (flags.adapter.empty()) {
    auto made = NewAdapter(start.model, flags.lora_rank,
                           flags.lora_alpha.value_or(2.0 * static_cast<double>(flags.lora_rank)),
                           flags.lora_dropout.value_or(0), flags.lora_targets);
    if (!made.ok())
      return base::Within("--lora_targets", base::UsageError(made.status().message()));
    start.adapter = *std::move(made);
  } else {
    const auto found = FindModel(flags.adapter, Wanted::kAdapter);
    ABSL_RETURN_IF_ERROR(base::Within("--adapter", found.status()));
    start.adapter_folder = *found;
    ABSL_ASSIGN_OR_RETURN(start.adapter, ReadAdapter(*found, start.model));
    ABSL_RETURN_IF_ERROR(CheckLoraFlags(flags, start.adapter->config));
  }
  // PEFT's AutoPeftModel finds the base model by these two keys.
  json& config = start.adapter->config;
  std::error_code absent;
  const bool local = fs::exists(base::CallerPath(flags.init), absent);
  const std::pair<std::string, std::string> name =
      absl::StrSplit(flags.init, absl::MaxSplits('@', 1));
  config["base_model_name_or_path"] = local ? fs::absolute(start.folder).string() : name.first;
  config["revision"] = local || name.second.empty() ? json() : json(name.second);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Start> OpenStart(const TrainerFlags& flags, const TrainerProgram& program,
                                bool resuming) {
  Start start;
  ABSL_RETURN_IF_ERROR(flags.init.empty() ? OpenNewModel(flags, program, start)
                                          : OpenInit(flags, program, resuming, start));
  start.files.emplace(kGenerationConfig, DefaultGenerationConfig(start.model.config));
  if (flags.lora()) {
    ABSL_RETURN_IF_ERROR(OpenAdapter(flags, start));
  }
  return start;
}

}  // namespace baton::lm::internal
