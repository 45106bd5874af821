// Prints a language model's loss on some data.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/flag_checker.h"
#include "baton/base/units.h"
#include "baton/lm/data/dataset.h"
#include "baton/lm/internal/fit.h"
#include "baton/lm/internal/model_flags.h"
#include "baton/loop/progress.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(std::string, data, "", "Text, JSON Lines of texts or chats, token files, or a folder.");
ABSL_FLAG(std::optional<int64_t>, context, std::nullopt,
          "Tokens per row: 1,024, or the model's positions if fewer.");
ABSL_FLAG(bool, pack, false, "Whether short records share a row, without seeing each other.");
ABSL_FLAG(bool, json, false, R"(Whether to print {"loss": ..., "tokens": ...}.)");

namespace baton::lm {
namespace {

constexpr char kUsage[] = R"(Prints a language model's mean loss on all of some data.

  evaluate --model=runs/a/model --data=chats.jsonl
  evaluate --model=HuggingFaceTB/SmolLM2-135M-Instruct --adapter=runs/a/adapter --data=chats.jsonl)";

absl::StatusOr<Evaluation> EvaluateWithProgress(LanguageModel& model, const Rows& rows) {
  loop::ProgressBar bar(rows.size(), 0, {.label = "row"});
  return model.Evaluate(rows, [&](int64_t done) { bar.Update(done, ""); });
}

absl::Status Evaluate(const std::vector<std::string>& operands) {
  base::internal::FlagChecker check;
  check.NoOperands(operands, "--data=FILE");
  const std::filesystem::path path = base::CallerPath(absl::GetFlag(FLAGS_data));
  check.Require(!path.empty(), "name the data with --data");
  const std::optional<int64_t> asked = check.Given(FLAGS_context, 1, Config::kLargestSize);
  ABSL_RETURN_IF_ERROR(check.status());
  ABSL_ASSIGN_OR_RETURN(LanguageModel model, internal::OpenModelFromFlags());
  const int64_t context = asked.value_or(std::min<int64_t>(1024, model.positions()));
  check.Require(context <= model.positions(), "--context is ", context, ", but the model has only ",
                model.positions(), " positions");
  ABSL_RETURN_IF_ERROR(check.status());

  const absl::StatusOr<Tokenizer>& tokenizer = model.tokenizer();
  if (!tokenizer.ok() && !HoldsTokens(path)) return tokenizer.status();
  ABSL_ASSIGN_OR_RETURN(
      const Dataset data,
      Dataset::Open(
          path, tokenizer.ok() ? &*tokenizer : nullptr,
          {.context = context, .pack = absl::GetFlag(FLAGS_pack), .keep_remainder = true}));
  ABSL_RETURN_IF_ERROR(internal::CheckDataFits(data, path, model.vocabulary(), true));
  std::cerr << data.summary;
  ABSL_ASSIGN_OR_RETURN(const Evaluation result, EvaluateWithProgress(model, *data.training));
  if (absl::GetFlag(FLAGS_json)) {
    std::cout << nlohmann::json{{"loss", result.loss}, {"tokens", result.tokens}};
  } else {
    std::cout << absl::StrFormat("Loss %.4f, or a perplexity of %.2f, on %s tokens", result.loss,
                                 std::exp(result.loss), base::FormatCount(result.tokens));
  }
  return (std::cout << "\n").flush() ? absl::OkStatus()
                                     : absl::DataLossError("cannot write to stdout");
}

}  // namespace
}  // namespace baton::lm

int main(int argc, char** argv) {
  const auto operands = baton::base::ParseCommandLine(argc, argv, baton::lm::kUsage);
  return baton::base::Report("evaluate",
                             baton::base::Catching([&] { return baton::lm::Evaluate(operands); }));
}
