// A job's layout options, read from their text.
#ifndef BATON_LOOP_JOB_INTERNAL_REQUEST_H_
#define BATON_LOOP_JOB_INTERNAL_REQUEST_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/checkpoint/mode.h"
#include "baton/dist/pipeline/options.h"
#include "baton/loop/job/options.h"
#include "baton/partition/planner.h"

namespace baton::loop::internal {

struct Request {
  // Errors are usage errors.
  static absl::StatusOr<Request> Parse(const JobOptions& options);

  // If one of these four fields is empty, the planners choose its value.
  std::optional<partition::ScheduleKind> kind;
  std::optional<int> chunks;
  std::optional<checkpoint::Mode> mode;
  std::vector<int> stage_sizes;
  partition::Method method = partition::Method::kTime;
  std::optional<at::ScalarType> autocast;
  bool shard_optimizer = false;
  dist::Sharding sharding = dist::Sharding::kNone;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_REQUEST_H_
