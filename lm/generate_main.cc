// Continues a prompt, or holds a conversation.

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/flag_checker.h"
#include "baton/lm/internal/generation_config.h"
#include "baton/lm/internal/model_flags.h"
#include "baton/lm/text/chat/chat_template.h"
#include "baton/lm/text/utf8.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(std::optional<std::string>, prompt, std::nullopt, "The text to continue, or to answer.");
ABSL_FLAG(bool, chat, false,
          "Whether the prompt is a user's turn. With no prompt, each line of stdin is one.");
ABSL_FLAG(std::optional<std::string>, system, std::nullopt, "With --chat, a system message.");
ABSL_FLAG(int64_t, max_tokens, 256, "The most new tokens.");
ABSL_FLAG(std::optional<double>, temperature, std::nullopt,
          "0 always takes the likeliest token. By default, as in generation_config.json.");
ABSL_FLAG(std::optional<int64_t>, top_k, std::nullopt,
          "Draws among this many of the likeliest tokens, or 0 for all.");
ABSL_FLAG(std::optional<double>, top_p, std::nullopt,
          "Draws among the fewest tokens whose probabilities add up to this.");
ABSL_FLAG(uint64_t, seed, 0, "For the draws.");
ABSL_FLAG(bool, json, false, R"(Whether to print {"ids": [...], "text": "..."} at the end.)");

namespace baton::lm {
namespace {

constexpr char kUsage[] = R"(Continues a prompt, or holds a conversation.

  generate --model=runs/a/model --chat
  generate --model=HuggingFaceTB/SmolLM2-135M --prompt="Once upon a time" --temperature=0.7)";

// Prints what the model adds to a prompt.
class Speaker {
 public:
  Speaker(LanguageModel& model, GenerateOptions options)
      : model_(model), options_(std::move(options)) {}

  // Generates and prints the continuation of `prompt`, and returns its text.
  absl::StatusOr<std::string> Continue(const std::vector<int32_t>& prompt) {
    const bool json = absl::GetFlag(FLAGS_json);
    size_t shown = 0;
    options_.on_token = [&](const std::vector<int32_t>& ids) {
      if (json) return true;
      // A character's bytes may come in several tokens, and look malformed until the last.
      const std::string text = internal::Printable(Text(ids));
      std::string_view settled = text;
      while (absl::ConsumeSuffix(&settled, "\uFFFD")) continue;
      if (settled.size() > shown) std::cout << settled.substr(std::exchange(shown, settled.size()));
      return !std::cout.flush().fail();
    };
    ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, model_.Generate(prompt, options_));
    ++options_.seed;
    std::string text = Text(ids);
    if (json) {
      std::cout << nlohmann::json{{"ids", ids}, {"text", text}}.dump(
          -1, ' ', false, nlohmann::json::error_handler_t::replace);
    } else {
      const std::string printable = internal::Printable(text);
      std::cout << printable.substr(std::min(shown, printable.size()));
    }
    if (!(std::cout << "\n").flush()) return absl::DataLossError("cannot write to stdout");
    if (!json && !Ended(ids) && absl::GetFlag(FLAGS_chat)) {
      std::cerr << "(Cut short after " << ids.size() << " tokens. See --max_tokens.)\n";
    }
    return text;
  }

 private:
  bool Ended(const std::vector<int32_t>& ids) const {
    return !ids.empty() && std::ranges::count(options_.end_tokens, ids.back()) > 0;
  }

  std::string Text(const std::vector<int32_t>& ids) const {
    return model_.tokenizer()->Decode(std::span(ids).first(ids.size() - Ended(ids)),
                                      {.skip_special_tokens = true});
  }

  LanguageModel& model_;
  GenerateOptions options_;
};

void Add(Chat& chat, const char* role, const std::string& content) {
  // A reply that was cut short may end inside a character.
  const std::string quoted =
      nlohmann::json(content).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  chat.messages.push_back({{"role", role}, {"content", nlohmann::ordered_json::parse(quoted)}});
}

// The chat's tokens, after dropping its oldest turns until it has at most `most`, if that helps.
absl::StatusOr<std::vector<int32_t>> Fitted(Chat& chat, const ChatTemplate& chat_template,
                                            const Tokenizer& tokenizer, int64_t most) {
  const int first = chat.messages[0]["role"] == "system" ? 1 : 0;
  for (;;) {
    ABSL_ASSIGN_OR_RETURN(const std::string text, chat_template.Render(chat, true));
    ABSL_ASSIGN_OR_RETURN(Encoding prompt, tokenizer.Encode(text, {.add_special_tokens = false}));
    if (std::ssize(prompt.ids) <= most || std::ssize(chat.messages) < first + 3) return prompt.ids;
    chat.messages.erase(chat.messages.begin() + first, chat.messages.begin() + first + 2);
    std::cerr << "(The oldest turn no longer fits the model's positions, and is dropped.)\n";
  }
}

absl::Status Converse(LanguageModel& model, GenerateOptions options) {
  const Tokenizer& tokenizer = *model.tokenizer();
  ABSL_ASSIGN_OR_RETURN(const ChatTemplate chat_template, ChatTemplate::Create(tokenizer));
  if (const auto end = internal::EndOfTurn(tokenizer)) options.end_tokens.push_back(*end);
  const int64_t most = model.positions() - std::min(options.max_tokens, model.positions() / 2);
  Speaker speaker(model, std::move(options));
  Chat chat;
  if (const auto system = absl::GetFlag(FLAGS_system)) Add(chat, "system", *system);
  const auto answer = [&](const std::string& question) -> absl::Status {
    Add(chat, "user", question);
    ABSL_ASSIGN_OR_RETURN(const auto prompt, Fitted(chat, chat_template, tokenizer, most));
    ABSL_ASSIGN_OR_RETURN(const std::string reply, speaker.Continue(prompt));
    Add(chat, "assistant", reply);
    return absl::OkStatus();
  };
  if (const auto prompt = absl::GetFlag(FLAGS_prompt)) return answer(*prompt);

  const bool terminal = isatty(STDIN_FILENO) == 1;
  if (terminal) std::cerr << "Type a message and press Enter. Ctrl-D ends the conversation.\n";
  for (std::string line; std::cerr << (terminal ? "\n> " : ""), std::getline(std::cin, line);) {
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const Chat before = chat;
    const absl::Status status = answer(std::string(absl::StripSuffix(line, "\r")));
    if (status.ok()) continue;
    // Someone at a terminal can try another message, such as a shorter one.
    if (!terminal || !std::cout) return status;
    base::Report("generate", status);
    chat = before;
  }
  if (terminal) std::cerr << "\n";
  return absl::OkStatus();
}

absl::Status Generate(const std::vector<std::string>& operands) {
  base::internal::FlagChecker check;
  check.NoOperands(operands, "--prompt=TEXT");
  const bool chat = absl::GetFlag(FLAGS_chat);
  const std::optional<std::string> prompt = absl::GetFlag(FLAGS_prompt);
  check.Require(chat || prompt, "give a --prompt, or --chat for a conversation");
  check.Require(chat || !absl::GetFlag(FLAGS_system), "--system needs --chat");
  const int64_t max_tokens = check.Number(FLAGS_max_tokens, 0, Config::kLargestSize);
  const auto temperature = check.Given(FLAGS_temperature, 0, 1000);
  const auto top_k = check.Given(FLAGS_top_k, 0, Config::kLargestSize);
  const auto top_p = check.Given(FLAGS_top_p, 0, 1);
  ABSL_RETURN_IF_ERROR(check.status());

  ABSL_ASSIGN_OR_RETURN(LanguageModel model, internal::OpenModelFromFlags());
  ABSL_RETURN_IF_ERROR(model.tokenizer().status());
  GenerateOptions options = model.generate_options();
  options.max_tokens = max_tokens;
  // To ask for top-k or top-p is to ask for draws, also from a model whose default is greedy.
  if ((top_k || top_p) && options.temperature == 0) options.temperature = 1;
  options.temperature = temperature.value_or(options.temperature);
  options.top_k = top_k.value_or(options.top_k);
  options.top_p = top_p.value_or(options.top_p);
  options.seed = absl::GetFlag(FLAGS_seed);
  if (chat) return Converse(model, std::move(options));
  ABSL_ASSIGN_OR_RETURN(const Encoding encoding, model.tokenizer()->Encode(*prompt));
  return Speaker(model, std::move(options)).Continue(encoding.ids).status();
}

}  // namespace
}  // namespace baton::lm

int main(int argc, char** argv) {
  const auto operands = baton::base::ParseCommandLine(argc, argv, baton::lm::kUsage);
  return baton::base::Report("generate",
                             baton::base::Catching([&] { return baton::lm::Generate(operands); }));
}
