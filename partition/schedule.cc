#include "baton/partition/schedule.h"

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace baton::partition {

std::string ToString(const Action& action) {
  constexpr std::string_view kLetters = "FBIW";
  return absl::StrCat(action.stage, kLetters.substr(static_cast<size_t>(action.pass), 1),
                      action.microbatch);
}

std::ostream& operator<<(std::ostream& out, const Action& action) {
  return out << ToString(action);
}

absl::StatusOr<Schedule> OneFOneB(int ranks, int microbatches) {
  if (ranks < 1 || microbatches < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("a schedule needs at least one rank and one microbatch, not ", ranks, " and ",
                     microbatches));
  }
  if (int64_t{ranks} * microbatches > (1 << 24)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a schedule of ", microbatches, " microbatches on ", ranks,
                     " ranks is too long: use fewer, larger microbatches"));
  }
  Schedule schedule;
  schedule.microbatches = microbatches;
  for (int rank = 0; rank < ranks; ++rank) {
    schedule.stage_ranks.push_back(rank);
    std::vector<Action>& actions = schedule.actions.emplace_back();
    for (int forward = 0, backward = 0; backward < microbatches; ++backward) {
      while (forward < std::min(microbatches, backward + ranks - rank)) {
        actions.push_back({Pass::kForward, rank, forward++});
      }
      actions.push_back({Pass::kBackward, rank, backward});
    }
  }
  return schedule;
}

Schedule ForwardOnly(std::vector<int> stage_ranks, int microbatches) {
  Schedule schedule{std::max(microbatches, 0), std::move(stage_ranks), {}};
  if (schedule.stage_ranks.empty()) return schedule;
  schedule.actions.resize(std::ranges::max(schedule.stage_ranks) + 1);
  // Every rank follows one global order in which a stage comes after the one before it, so no
  // placement can deadlock. Rounds of one microbatch for each rank keep all of them busy, and bound
  // the outputs that wait for a later stage.
  for (int first = 0, count = 0; first < microbatches; first += count) {
    count = std::min(schedule.ranks(), microbatches - first);
    for (int stage = 0; stage < schedule.stages(); ++stage) {
      for (int i = 0; i < count; ++i) {
        schedule.actions.at(schedule.stage_ranks[stage])
            .push_back({Pass::kForward, stage, first + i});
      }
    }
  }
  return schedule;
}

}  // namespace baton::partition
