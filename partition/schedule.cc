#include "baton/partition/schedule.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace baton::partition {
namespace {

constexpr std::array<std::string_view, 6> kNames = {"gpipe", "1f1b",  "interleaved",
                                                    "zb_h1", "zb_h2", "zb_v"};

// Each builder below writes one rank's actions from a fixed pattern, without knowing any times.
// Except in GPipe, the pattern has three phases: a warm-up of forward passes that fills the
// pipeline, a steady state in which forward and backward passes alternate, and a cool-down that
// runs the backward passes that are left. The zero-bubble schedules split B into I and W. Only I
// holds up the previous stage, so they put W off to where the rank would otherwise be idle.
//
// A `Row` collects the actions. Each pass of each chunk takes the microbatches in order, and passes
// beyond the last microbatch are dropped, so a pattern can be written for a full pipeline.
class Row {
 public:
  Row(int microbatches, std::vector<int> stages)
      : microbatches_(microbatches), stages_(std::move(stages)), next_(stages_.size()) {}

  // Appends `pass` of `chunk` for its next `count` microbatches.
  void Add(Pass pass, int chunk = 0, int count = 1) {
    int& next = next_[chunk][static_cast<size_t>(pass)];
    for (; count > 0 && next < microbatches_; --count) {
      actions_.push_back({pass, stages_[chunk], next++});
    }
  }

  int microbatches() const { return microbatches_; }
  int chunks() const { return static_cast<int>(stages_.size()); }
  std::vector<Action> Take() { return std::move(actions_); }

 private:
  int microbatches_;
  std::vector<int> stages_;
  std::vector<std::array<int, 4>> next_;
  std::vector<Action> actions_;
};

void WriteGPipe(Row& row) {
  for (int chunk = 0; chunk < row.chunks(); ++chunk)
    row.Add(Pass::kForward, chunk, row.microbatches());
  for (int chunk = row.chunks() - 1; chunk >= 0; --chunk)
    row.Add(Pass::kBackward, chunk, row.microbatches());
}

void WriteOneFOneB(int rank, int ranks, Row& row) {
  row.Add(Pass::kForward, 0, ranks - 1 - rank);
  for (int i = 0; i < row.microbatches(); ++i) {
    row.Add(Pass::kForward);
    row.Add(Pass::kBackward);
  }
}

// Microbatches pass through the chunks in groups. A group smaller than the pipeline would stall it
// or deadlock, so a remainder is spread over the full groups.
void WriteInterleaved(int rank, int ranks, Row& row) {
  if (row.chunks() == 1) return WriteOneFOneB(rank, ranks, row);
  const int groups = std::max(1, row.microbatches() / ranks);
  std::vector<int> order;  // The chunk of each forward pass. Backward passes mirror it.
  for (int group = 0; group < groups; ++group) {
    const int size = (row.microbatches() + groups - 1 - group) / groups;
    for (int chunk = 0; chunk < row.chunks(); ++chunk) order.insert(order.end(), size, chunk);
  }
  const int largest = (row.microbatches() + groups - 1) / groups;
  const size_t warmup = (row.chunks() - 1) * largest + 2 * (ranks - 1 - rank);
  for (size_t forward = 0, backward = 0; backward < order.size(); ++backward) {
    while (forward < std::min(order.size(), backward + warmup + 1))
      row.Add(Pass::kForward, order[forward++]);
    row.Add(Pass::kBackward, row.chunks() - 1 - order[backward]);
  }
}

// ZB-H1 (`lead` 1) and ZB-H2 (`lead` 2). Each rank warms up with `lead` more forward passes than
// the next rank, and runs its W passes `lead * rank` microbatches behind its I passes.
void WriteZbH(int lead, int rank, int ranks, Row& row) {
  row.Add(Pass::kForward, 0, lead * (ranks - 1 - rank));
  for (int i = 0; i < row.microbatches(); ++i) {
    row.Add(Pass::kForward);
    row.Add(Pass::kInput);
    if (i >= lead * rank) row.Add(Pass::kWeight);
  }
  row.Add(Pass::kWeight, 0, lead * rank);
}

// ZB-V. A microbatch goes down the ranks through their first chunks, and back up through their
// second. In the steady state, a rank runs F, I and W of one chunk, and then of the other.
void WriteZbV(int rank, int ranks, Row& row) {
  constexpr int kDown = 0;
  constexpr int kUp = 1;
  const auto whole = [&](int chunk) {
    for (const Pass pass : {Pass::kForward, Pass::kInput, Pass::kWeight}) row.Add(pass, chunk);
  };
  const int above = rank;
  const int below = ranks - rank;  // Counting this one.
  row.Add(Pass::kForward, kDown, 2 * below - 1);
  for (int i = 0; i < above; ++i) {
    row.Add(Pass::kForward, kUp);
    row.Add(Pass::kForward, kDown);
  }
  for (int i = 0; i < below; ++i) whole(kUp);
  for (int i = ranks; i < std::max(row.microbatches(), 2 * ranks - 1); ++i) {
    whole(kDown);
    whole(kUp);
  }
  for (int i = 0; i < above; ++i) {
    row.Add(Pass::kInput, kDown);
    row.Add(Pass::kInput, kUp);
  }
  for (int i = 0; i < below; ++i) {
    row.Add(Pass::kInput, kDown);
    row.Add(Pass::kWeight, kDown);
  }
  row.Add(Pass::kWeight, kUp, above);
  row.Add(Pass::kWeight, kDown, above);
}

}  // namespace

std::string ToString(const Action& action) {
  constexpr std::string_view kLetters = "FBIW";
  return absl::StrCat(action.stage, kLetters.substr(static_cast<size_t>(action.pass), 1),
                      action.microbatch);
}

std::ostream& operator<<(std::ostream& out, const Action& action) {
  return out << ToString(action);
}

std::string ToString(ScheduleKind kind) {
  return std::string(kNames.at(static_cast<size_t>(kind)));
}

std::ostream& operator<<(std::ostream& out, ScheduleKind kind) { return out << ToString(kind); }

absl::StatusOr<ScheduleKind> ParseScheduleKind(std::string_view name) {
  const auto found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<ScheduleKind>(found - kNames.begin());
  return absl::InvalidArgumentError(absl::StrCat("unknown schedule '", absl::CHexEscape(name),
                                                 "': use one of ", absl::StrJoin(kNames, ", ")));
}

Placement PlacementOf(ScheduleKind kind) {
  return kind == ScheduleKind::kZbV ? Placement::kV : Placement::kRoundRobin;
}

absl::StatusOr<int> ChunksOf(ScheduleKind kind, int chunks) {
  if (chunks < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("a rank needs at least one chunk, not ", chunks));
  }
  if (kind == ScheduleKind::kGPipe || kind == ScheduleKind::kInterleaved) return chunks;
  const int fixed = kind == ScheduleKind::kZbV ? 2 : 1;
  if (chunks <= fixed) return fixed;
  return absl::InvalidArgumentError(absl::StrCat(kind, " gives each rank ",
                                                 fixed == 1 ? "one chunk" : "two chunks", ", not ",
                                                 chunks, ": use the interleaved schedule"));
}

absl::StatusOr<Schedule> MakeSchedule(ScheduleKind kind, int ranks, int microbatches, int chunks) {
  if (ranks < 1 || microbatches < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("a schedule needs at least one rank and one microbatch, not ", ranks, " and ",
                     microbatches));
  }
  ABSL_ASSIGN_OR_RETURN(chunks, ChunksOf(kind, chunks));
  if (int64_t{ranks} * microbatches > (1 << 24) / chunks) {
    return absl::InvalidArgumentError(
        absl::StrCat("a schedule of ", microbatches, " microbatches on ", int64_t{ranks} * chunks,
                     " stages is too long: use fewer, larger microbatches"));
  }
  Schedule schedule;
  schedule.microbatches = microbatches;
  ABSL_ASSIGN_OR_RETURN(schedule.stage_ranks, StageRanks(ranks, chunks, PlacementOf(kind)));
  std::vector<std::vector<int>> stages(ranks);
  for (int stage = 0; stage < schedule.stages(); ++stage)
    stages[schedule.stage_ranks[stage]].push_back(stage);
  // ZB-V's pattern is as long as a full pipeline, however few the microbatches.
  if (kind == ScheduleKind::kZbV && ranks > 4096) {
    return absl::InvalidArgumentError(absl::StrCat("zb_v takes at most 4096 ranks, not ", ranks));
  }
  for (int rank = 0; rank < ranks; ++rank) {
    Row row(microbatches, std::move(stages[rank]));
    switch (kind) {
      case ScheduleKind::kGPipe:
        WriteGPipe(row);
        break;
      case ScheduleKind::kOneFOneB:
        WriteOneFOneB(rank, ranks, row);
        break;
      case ScheduleKind::kInterleaved:
        WriteInterleaved(rank, ranks, row);
        break;
      case ScheduleKind::kZbH1:
        WriteZbH(1, rank, ranks, row);
        break;
      case ScheduleKind::kZbH2:
        WriteZbH(2, rank, ranks, row);
        break;
      case ScheduleKind::kZbV:
        WriteZbV(rank, ranks, row);
        break;
    }
    schedule.actions.push_back(row.Take());
  }
  return schedule;
}

std::vector<int> PeakInFlight(const Schedule& schedule) {
  std::vector<int> held(schedule.stages());
  std::vector<int> peaks(schedule.stages(), 1);
  for (const std::vector<Action>& actions : schedule.actions) {
    for (const auto& [pass, stage, microbatch] : actions) {
      if (pass == Pass::kForward) ++held[stage];
      // The count is highest just before it falls, and never falls without backward passes.
      if (pass == Pass::kBackward || pass == Pass::kWeight)
        peaks[stage] = std::max(peaks[stage], held[stage]--);
    }
  }
  return peaks;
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
