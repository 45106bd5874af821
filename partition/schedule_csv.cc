#include "baton/partition/schedule_csv.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/partition/validator.h"

namespace baton::partition {
namespace {

// Appends the action in `text`, unless it is one that computes nothing.
absl::Status ReadAction(std::string_view text, std::vector<Action>& actions) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::array<std::string_view, 7> kDerived = {
      "SEND_F", "RECV_F", "SEND_B", "RECV_B", "UNSHARD", "RESHARD", "REDUCE_GRAD"};
  const size_t begin = text.find_first_not_of(kDigits);
  if (begin != std::string_view::npos) {
    const size_t end = text.find_last_not_of(kDigits) + 1;
    const std::string_view name = text.substr(begin, end - begin);
    if (std::ranges::find(kDerived, name) != kDerived.end()) return absl::OkStatus();
    const size_t pass = std::string_view("FBIW").find(name);
    Action action;
    if (name.size() == 1 && pass != std::string_view::npos &&
        absl::SimpleAtoi(text.substr(0, begin), &action.stage) &&
        absl::SimpleAtoi(text.substr(end), &action.microbatch) &&
        std::max(action.stage, action.microbatch) < (1 << 24)) {
      action.pass = static_cast<Pass>(pass);
      actions.push_back(action);
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("'", absl::CHexEscape(text.substr(0, 40)),
                   "' is not an action: write a stage, F, B, I or W, and a microbatch, as in 2F3"));
}

absl::Status ReadCell(std::string_view cell, std::vector<Action>& actions) {
  cell = absl::StripAsciiWhitespace(cell);
  if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
    cell = cell.substr(1, cell.size() - 2);
  if (cell.empty()) return absl::OkStatus();
  if (cell.front() != '(' || !absl::ConsumeSuffix(&cell, ")OVERLAP_F_B"))
    return ReadAction(cell, actions);
  for (const std::string_view part : absl::StrSplit(cell.substr(1), ';')) {
    ABSL_RETURN_IF_ERROR(ReadAction(absl::StripAsciiWhitespace(part), actions));
  }
  return absl::OkStatus();
}

}  // namespace

std::string ToCsv(const Schedule& schedule) {
  std::string csv;
  for (const std::vector<Action>& actions : schedule.actions)
    absl::StrAppend(&csv, absl::StrJoin(actions, ","), "\n");
  return csv;
}

absl::StatusOr<Schedule> ScheduleFromCsv(std::string_view csv) {
  absl::ConsumePrefix(&csv, "\xEF\xBB\xBF");  // Spreadsheets write a byte-order mark.
  Schedule schedule;
  int line = 0;
  for (const std::string_view row : absl::StrSplit(csv, '\n')) {
    ++line;
    // A spreadsheet saves a blank row as commas.
    if (row.find_first_not_of(", \t\r") == std::string_view::npos) continue;
    const int rank = schedule.ranks();
    std::vector<Action>& actions = schedule.actions.emplace_back();
    int column = 0;
    for (const std::string_view cell : absl::StrSplit(row, ',')) {
      ++column;
      if (const absl::Status status = ReadCell(cell, actions); !status.ok()) {
        return base::Within(absl::StrCat("row ", line, ", cell ", column), status);
      }
    }
    for (const Action& action : actions) {
      schedule.microbatches = std::max(schedule.microbatches, action.microbatch + 1);
      if (action.stage >= schedule.stages()) schedule.stage_ranks.resize(action.stage + 1, -1);
      if (schedule.stage_ranks[action.stage] < 0) schedule.stage_ranks[action.stage] = rank;
    }
  }
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    if (schedule.stage_ranks[stage] < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("stage ", stage, " is in no row: ", stage, "F0 is missing"));
    }
  }
  ABSL_RETURN_IF_ERROR(Validate(schedule));
  return schedule;
}

}  // namespace baton::partition
