// What all of a process's groups share: the store in which ranks meet, and the watch for failures.
#ifndef BATON_DIST_INTERNAL_SESSION_H_
#define BATON_DIST_INTERNAL_SESSION_H_

#include <memory>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/dist/internal/environment.h"
#include "baton/dist/internal/hub.h"
#include "baton/dist/internal/monitor.h"
#include "baton/dist/internal/retired_backends.h"

namespace baton::dist::internal {

struct Session {
  // Blocks until every rank has joined.
  static absl::StatusOr<std::shared_ptr<Session>> Join(const Environment& env,
                                                       absl::Duration timeout,
                                                       absl::Duration grace);
  ~Session();

  // Why the job failed, or OK if it has not.
  absl::Status verdict() const { return monitor ? monitor->verdict() : absl::OkStatus(); }

  // Runs a c10d call that involves other ranks. If it throws, the job has failed, and this returns
  // the reason. `describe` names the operation and its peers.
  absl::Status Communicate(absl::FunctionRef<void()> call,
                           absl::FunctionRef<std::string()> describe) const;

  absl::Duration timeout;
  std::string address = kLoopback;  // The address at which the other ranks reach this one.
  bool use_nccl = false;
  // This rank's index among the ranks that may run on any of its cores, and their number.
  int core_sharer = 0, core_sharers = 1;
  c10::intrusive_ptr<c10d::Store> store;
  RetiredBackends retired;
  std::unique_ptr<Hub> hub;          // On rank 0.
  std::unique_ptr<Monitor> monitor;  // Null in a job of one process.
};

// Marks a scope in which this rank waits for others. The hub then does not blame it for a stall.
class Waiting {
 public:
  explicit Waiting(const Session& session, bool has_deadline = true)
      : monitor_(session.monitor.get()), has_deadline_(has_deadline) {
    Count(1);
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { Count(-1); }

 private:
  void Count(int change) const {
    if (monitor_ == nullptr) return;
    monitor_->waiters() += change;
    if (!has_deadline_) monitor_->waiters_without_deadline() += change;
  }

  Monitor* monitor_;
  bool has_deadline_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_SESSION_H_
