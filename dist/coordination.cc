#include "baton/dist/coordination.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"

namespace baton::dist {
namespace {

using internal::GroupAccess;

// Waits with no deadline until every member has called this. It polls the store, because a c10d
// wait that has expired cannot be resumed.
absl::Status AwaitArrivals(const Group& group) {
  const internal::Session& session = GroupAccess::session(group);
  const internal::Waiting waiting(session, /*has_deadline=*/false);
  const std::string key = GroupAccess::NextKey(group);
  int64_t arrived = 0;
  absl::Duration pause = absl::Microseconds(200);
  for (int arrival = 1;; arrival = 0) {
    ABSL_RETURN_IF_ERROR(session.Communicate([&] { arrived = session.store->add(key, arrival); },
                                             [] { return "waiting for the other ranks"; }));
    if (arrived >= group.size()) return absl::OkStatus();
    absl::SleepFor(pause);
    pause = std::min(pause * 1.2, absl::Milliseconds(100));
  }
}

absl::Status LeadersFirst(const Group& group, bool leads, absl::FunctionRef<absl::Status()> fn) {
  ABSL_RETURN_IF_ERROR(Rejoin(group, leads ? base::Catching(fn) : absl::OkStatus()));
  return leads ? absl::OkStatus() : base::Catching(fn);
}

}  // namespace

absl::Status RankZeroFirst(const Group& group, absl::FunctionRef<absl::Status()> fn) {
  return LeadersFirst(group, group.rank() == 0, fn);
}

absl::Status LocalRankZeroFirst(const World& world, absl::FunctionRef<absl::Status()> fn) {
  return LeadersFirst(world.group(), world.local_rank() == 0, fn);
}

absl::Status Rejoin(const Group& group, const absl::Status& status) {
  if (group.size() == 1) return status;
  ABSL_RETURN_IF_ERROR(AwaitArrivals(group));
  std::string own = {static_cast<char>(status.code()), static_cast<char>(base::ExitCode(status))};
  own += status.message();
  ABSL_ASSIGN_OR_RETURN(const auto all, group.AllGatherBytes(own));
  for (int rank = 0; rank < group.size(); ++rank) {
    const std::string& other = all[rank];
    const int exit_code = static_cast<unsigned char>(other[1]);
    if (exit_code == 2) return base::UsageError(other.substr(2));
    if (exit_code > 128) return base::StoppedBySignal(exit_code - 128, other.substr(2));
    if (other[0] == 0) continue;
    absl::Status shared(static_cast<absl::StatusCode>(other[0]), other.substr(2));
    shared.SetPayload(internal::kOriginPayload, absl::Cord(absl::StrCat(group.world_rank(rank))));
    return shared;
  }
  return absl::OkStatus();
}

absl::Status CheckAgreement(const Group& group,
                            const std::map<std::string, std::string>& settings) {
  std::string own;
  for (const auto& [name, value] : settings) {
    absl::StrAppend(&own, name, " is ", value, std::string_view("\0", 1));
  }
  ABSL_ASSIGN_OR_RETURN(const auto all, group.AllGatherBytes(own));
  for (int rank = 1; rank < group.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    const size_t at = std::ranges::mismatch(all[0], all[rank]).in1 - all[0].begin();
    const size_t start = at == 0 ? 0 : all[0].rfind('\0', at - 1) + 1;
    const auto setting = [&](const std::string& text) {
      return start < text.size() ? text.substr(start, text.find('\0', start) - start)
                                 : "there is nothing of the kind";
    };
    return absl::FailedPreconditionError(
        absl::StrCat("the ranks disagree: on rank ", group.world_rank(0), " ", setting(all[0]),
                     ", but on rank ", group.world_rank(rank), " ", setting(all[rank])));
  }
  return absl::OkStatus();
}

}  // namespace baton::dist
