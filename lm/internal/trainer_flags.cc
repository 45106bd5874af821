#include "baton/lm/internal/trainer_flags.h"

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "baton/base/command_line.h"
#include "baton/base/flag_checker.h"
#include "baton/lm/models/config.h"
#include "baton/lm/models/peft_config.h"

ABSL_FLAG(std::string, init, "",
          "The model to fine-tune: a Hugging Face folder, or a Hub name as ORG/NAME[@REVISION]. "
          "By default, a new GPT-2 that reads bytes.");
ABSL_FLAG(bool, random_init, false, "Whether to take only the config and tokenizer of --init.");
ABSL_FLAG(std::optional<int64_t>, layers, std::nullopt, "Transformer blocks: 4, or as in --init.");
ABSL_FLAG(std::optional<int64_t>, width, std::nullopt,
          "The size of the residual stream: 128, or as in --init.");
ABSL_FLAG(std::optional<int64_t>, heads, std::nullopt, "Attention heads: 4, or as in --init.");
ABSL_FLAG(std::optional<int64_t>, vocab, std::nullopt,
          "The size of the vocabulary: 256, or as in --init.");
ABSL_FLAG(std::optional<double>, dropout, std::nullopt,
          "The probability of every dropout of the model: 0, or as in --init.");

ABSL_FLAG(std::string, data, "",
          "Text, or JSON Lines of texts or chats, either perhaps as gzip or zstd; a token file; or "
          "a folder of one kind.");
ABSL_FLAG(std::string, valid_data, "", "Data to validate on, in place of --valid_fraction.");
ABSL_FLAG(std::optional<int64_t>, context, std::nullopt, "The most tokens in a sample.");
ABSL_FLAG(bool, pack, true, "Whether short records share a sample, without seeing each other.");
ABSL_FLAG(bool, shuffle, true, "Whether to take the samples in a new order in every epoch.");
ABSL_FLAG(std::optional<double>, valid_fraction, std::nullopt,
          "The share of the data, at its end, to validate on: 0.05.");
ABSL_FLAG(
    std::optional<int64_t>, valid_sequences, std::nullopt,
    "The most samples that one validation reads: 512, with --init 32, or all of --valid_data.");

ABSL_FLAG(int64_t, lora_rank, 0, "Trains a LoRA adapter of this rank, or with 0 all the weights.");
ABSL_FLAG(std::optional<double>, lora_alpha, std::nullopt,
          "The adapter is scaled by this over the rank. By default, twice the rank.");
ABSL_FLAG(std::optional<double>, lora_dropout, std::nullopt, "On the adapter's inputs: 0.");
ABSL_FLAG(std::vector<std::string>, lora_targets, {},
          "The layers to adapt, such as q_proj,v_proj. By default, all linear ones but the head.");
ABSL_FLAG(std::string, adapter, "", "A PEFT folder to go on training. It sets the LoRA flags.");

ABSL_FLAG(std::optional<int64_t>, sample, std::nullopt,
          "Tokens to generate at the end: 200, or with --init 50.");
ABSL_FLAG(std::string, export_dtype, "fp32", "The type of model/'s weights: fp32, bf16 or fp16.");

namespace baton::lm::internal {
namespace {

using base::internal::FlagChecker;

void ReadModelFlags(FlagChecker& check, TrainerFlags& flags) {
  constexpr int64_t kLargestWidth = 1 << 18;
  flags.init = absl::GetFlag(FLAGS_init);
  flags.random_init = absl::GetFlag(FLAGS_random_init);
  check.Require(!flags.random_init || !flags.init.empty(), "--random_init needs an --init");
  flags.layers = check.Given(FLAGS_layers, 1, Config::kMostLayers);
  flags.width = check.Given(FLAGS_width, 1, kLargestWidth);
  flags.heads = check.Given(FLAGS_heads, 1, kLargestWidth);
  flags.vocab = check.Given(FLAGS_vocab, 1, Config::kLargestSize);
  flags.dropout = check.Given(FLAGS_dropout, 0, 0.999);
  flags.sample = check.Given(FLAGS_sample, 0, 1'000'000);
  const std::string dtype = check.Choice(FLAGS_export_dtype, {"fp32", "bf16", "fp16"});
  flags.export_dtype = dtype == "bf16" ? at::kBFloat16 : dtype == "fp16" ? at::kHalf : at::kFloat;
}

void ReadDataFlags(FlagChecker& check, TrainerFlags& flags) {
  if (const std::string data = absl::GetFlag(FLAGS_data); !data.empty()) {
    flags.data = base::CallerPath(data);
  }
  check.Require(!flags.data.empty(), "name the data to train on with --data");
  flags.valid_data = base::CallerPath(absl::GetFlag(FLAGS_valid_data));
  flags.context = check.Given(FLAGS_context, 1, Config::kLargestSize);
  flags.pack = absl::GetFlag(FLAGS_pack);
  flags.shuffle = absl::GetFlag(FLAGS_shuffle);
  flags.valid_fraction =
      check.Given(FLAGS_valid_fraction, 0, 0.999).value_or(flags.valid_data.empty() ? 0.05 : 0);
  check.Require(flags.valid_data.empty() || flags.valid_fraction == 0,
                "give --valid_data or --valid_fraction, not both");
  flags.valid_sequences = check.Given(FLAGS_valid_sequences, 1, 1 << 20);
}

void ReadLoraFlags(FlagChecker& check, TrainerFlags& flags) {
  flags.lora_rank = check.Number(FLAGS_lora_rank, 0, kHighestLoraRank);
  flags.lora_alpha = check.Given(FLAGS_lora_alpha, 1e-6, 1e6);
  flags.lora_dropout = check.Given(FLAGS_lora_dropout, 0, 0.999);
  flags.lora_targets = absl::GetFlag(FLAGS_lora_targets);
  for (std::string& target : flags.lora_targets) absl::StripAsciiWhitespace(&target);
  flags.adapter = absl::GetFlag(FLAGS_adapter);
  check.Require(
      flags.lora() || !(flags.lora_alpha || flags.lora_dropout || !flags.lora_targets.empty()),
      "the other --lora flags need a --lora_rank above 0");
  check.Require(!flags.lora() || (!flags.init.empty() && !flags.random_init),
                "LoRA adapts trained weights, so it needs an --init and no --random_init");
}

}  // namespace

absl::StatusOr<TrainerFlags> ReadTrainerFlags(const std::vector<std::string>& operands,
                                              const std::filesystem::path& default_data) {
  FlagChecker check;
  check.NoOperands(operands, "--data=FILE");
  TrainerFlags flags;
  flags.data = default_data;
  ReadModelFlags(check, flags);
  ReadDataFlags(check, flags);
  ReadLoraFlags(check, flags);
  // The job records --init, as the folder that it led to.
  const absl::CommandLineFlag& init = absl::GetFlagReflectionHandle(FLAGS_init);
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (flag == &init || flag->Filename() != init.Filename()) continue;
    const std::string value = flag->CurrentValue();
    flags.as_text.emplace(name, value.empty() ? "default" : value);
  }
  ABSL_RETURN_IF_ERROR(check.status());
  return flags;
}

}  // namespace baton::lm::internal
