// Schedules in the compute-only CSV of `torch.distributed.pipelining`: a row of actions per rank.
//
//   absl::StatusOr<Schedule> schedule = ScheduleFromCsv("0F0,,0B0\n,1F0,1B0\n");
#ifndef BATON_PARTITION_SCHEDULE_CSV_H_
#define BATON_PARTITION_SCHEDULE_CSV_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/partition/schedule.h"

namespace baton::partition {

// Returns the schedule as CSV, with no cells for idle time.
std::string ToCsv(const Schedule& schedule);

// Parses and validates a schedule. Empty cells are idle slots, and are skipped, as are the
// communication and sharding actions that PyTorch derives from the rest. An overlapped pair, as in
// "(0F7;7B3)OVERLAP_F_B", runs one after the other. Errors are InvalidArgument, and name the row
// and cell, or the action.
absl::StatusOr<Schedule> ScheduleFromCsv(std::string_view csv);

}  // namespace baton::partition

#endif  // BATON_PARTITION_SCHEDULE_CSV_H_
