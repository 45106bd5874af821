// A rank's connection to the hub. It reports this rank's failure, and learns of any other rank's.
#ifndef BATON_DIST_INTERNAL_MONITOR_H_
#define BATON_DIST_INTERNAL_MONITOR_H_

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/dist/internal/notices.h"
#include "baton/dist/internal/sockets.h"

namespace baton::dist::internal {

// Thread-safe.
class Monitor {
 public:
  // If the job fails and this object still exists `grace` later, it ends the process.
  Monitor(Descriptor hub, int rank, int size, absl::Duration timeout, absl::Duration grace);
  ~Monitor();

  // Returns once every rank has joined, or the job has failed.
  absl::Status AwaitReady();
  // Whether `AwaitReady` would return at once. Waits up to `patience` for that.
  bool Settled(absl::Duration patience);

  // Tells the hub of `error`, and returns why the job failed, which may be another rank's error.
  absl::Status Report(Notice::Kind kind, const absl::Status& error);

  // Says that this rank has finished, and waits up to `patience` for the others to.
  absl::Status Leave(absl::Duration patience);

  // Why the job failed, or OK if it has not.
  absl::Status verdict() const;

  // Whether the hub has said that the job is over.
  bool dismissed() const { return dismissed_; }

  // Whether this rank prints the verdict. It is the same everywhere, so one rank on each machine
  // does.
  bool speaks() const { return speaks_; }
  void set_speaks(bool speaks) { speaks_ = speaks; }

  // How many of this rank's threads are waiting for other ranks.
  std::atomic<int>& waiters() { return waiters_; }
  // How many of those have no deadline. They fail once a rank has been silent for `timeout`.
  std::atomic<int>& waiters_without_deadline() { return waiters_without_deadline_; }

 private:
  void Watch();
  bool AwaitHub() const;
  void Decide(absl::Status verdict);

  const Descriptor hub_;
  const int rank_;
  const absl::Duration timeout_;
  const absl::Duration grace_;
  std::atomic<bool> speaks_;
  std::atomic<bool> dismissed_ = false;
  std::atomic<int> waiters_ = 0;
  std::atomic<int> waiters_without_deadline_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  absl::Status verdict_;
  bool ready_ = false;
  bool done_ = false;  // Nothing is left to watch.
  std::thread thread_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_MONITOR_H_
