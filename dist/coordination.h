// Coordination among ranks: letting one rank do some work before the others, sharing an error, and
// checking that all ranks have the same settings.
//
//   ABSL_RETURN_IF_ERROR(dist::LocalRankZeroFirst(world, [&] { return DownloadIfMissing(url); }));
//
// Every member of the group must make each of these calls. Each can also fail as any collective
// does; see group.h.
#ifndef BATON_DIST_COORDINATION_H_
#define BATON_DIST_COORDINATION_H_

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/dist/world.h"

namespace baton::dist {

// Runs `fn` on the group's rank 0, and then on the other ranks. If `fn` fails on rank 0, every rank
// gets that error and no other rank runs it. An error on another rank is returned only there. An
// exception counts as an Internal error. The other ranks wait for rank 0 beyond the world's
// timeout, for as long as the job has not failed and no rank is suspended.
absl::Status RankZeroFirst(const Group& group, absl::FunctionRef<absl::Status()> fn);

// Like `RankZeroFirst`, but local rank 0 of every machine goes first, all at the same time. The
// other ranks wait for all of those.
absl::Status LocalRankZeroFirst(const World& world, absl::FunctionRef<absl::Status()> fn);

// A barrier for use after work of unknown length: like `RankZeroFirst`, it waits beyond the world's
// timeout. Each rank passes the `status` of its work. All get the error of the lowest rank that
// passed one, or OK if none did.
absl::Status Rejoin(const Group& group, const absl::Status& status = absl::OkStatus());

// Checks that all ranks pass the same `settings`, a map from names to values. Otherwise returns
// FailedPrecondition on every rank, naming the first setting that differs.
absl::Status CheckAgreement(const Group& group, const std::map<std::string, std::string>& settings);

}  // namespace baton::dist

#endif  // BATON_DIST_COORDINATION_H_
