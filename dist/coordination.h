// Work that one rank must do before the others, and checking that ranks were set up alike.
//
//   ABSL_RETURN_IF_ERROR(dist::LocalRankZeroFirst(world, [&] { return DownloadIfMissing(url); }));
#ifndef BATON_DIST_COORDINATION_H_
#define BATON_DIST_COORDINATION_H_

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/dist/world.h"

namespace baton::dist {

// Runs `fn` on the group's rank 0, and then on the others. If it fails or throws on rank 0, every
// rank gets that error and no other runs it. The others wait past the deadline, for as long as the
// job lives and no rank is stopped.
absl::Status RankZeroFirst(const Group& group, absl::FunctionRef<absl::Status()> fn);

// The same, with every machine's local rank 0 going first, all at once.
absl::Status LocalRankZeroFirst(const World& world, absl::FunctionRef<absl::Status()> fn);

// A barrier for after work of unknown length: it too waits past the deadline. Every rank gets the
// error of the lowest rank that passed one.
absl::Status Rejoin(const Group& group, const absl::Status& status = absl::OkStatus());

// Fails on every rank unless all pass the same `settings`, naming the first that differs.
absl::Status CheckAgreement(const Group& group, const std::map<std::string, std::string>& settings);

}  // namespace baton::dist

#endif  // BATON_DIST_COORDINATION_H_
