// Ends the NCCL backends of groups that have been dropped.
//
// A wait over NCCL only orders streams, so a group may go while its transfers are in flight. The
// backend's destructor would abort them. Its `shutdown` lets them finish, but blocks until the
// other members call it too, which they never do if the group is going because this rank is
// unwinding from an error. So a dropped group leaves its backend here, to be shut down where all
// its members are known to be: when they next make a group together, or when the job has succeeded.
// Backends are shut down in the order of their names, which is the same on every rank.
#ifndef BATON_DIST_INTERNAL_RETIRED_BACKENDS_H_
#define BATON_DIST_INTERNAL_RETIRED_BACKENDS_H_

#include <c10/util/intrusive_ptr.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace c10d {
class Backend;
}  // namespace c10d

namespace baton::dist::internal {

// Thread-safe. A backend that the program still holds is not shut down.
class RetiredBackends {
 public:
  RetiredBackends();
  ~RetiredBackends();

  // Takes the backend of the group called `name`, which has `members` ranks. The name must not
  // contain a newline.
  void Add(const std::string& name, int members, c10::intrusive_ptr<c10d::Backend> backend);

  // Lists the backends that this rank is ready to shut down, for `ShutDownAgreed` on each rank.
  std::string Offer() const;

  // Shuts down each backend that is in the offers of all its members. Throws as c10d does.
  void ShutDownAgreed(const std::vector<std::string>& offers);

  // Shuts down the remaining backends, once every rank has finished. Throws as c10d does.
  void ShutDownAll();

  // Abandons the backends after the job has failed, when even an abort may wait for a rank that is
  // gone.
  void Leak();

 private:
  struct Entry {
    int members;
    c10::intrusive_ptr<c10d::Backend> backend;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_RETIRED_BACKENDS_H_
