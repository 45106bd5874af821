// What Baton's own libraries need of a group beyond its public calls.
#ifndef BATON_DIST_INTERNAL_GROUP_ACCESS_H_
#define BATON_DIST_INTERNAL_GROUP_ACCESS_H_

#include <memory>
#include <string>

#include "baton/dist/group.h"

namespace baton::dist::internal {

struct GroupAccess {
  // Makes the group of all `size` ranks.
  static absl::StatusOr<Group> Create(std::shared_ptr<Session> session, int rank, int size);

  static Session& session(const Group& group);

  // Returns a store key that is new at each call, and the same on every member.
  static std::string NextKey(const Group& group);

  // `Work::Wait` for a background thread, whose waiting says nothing of whether its rank is
  // stalled.
  static absl::Status WaitInBackground(Work& work);
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_GROUP_ACCESS_H_
