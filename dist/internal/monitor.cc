#include "baton/dist/internal/monitor.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"

namespace baton::dist::internal {
namespace {

constexpr absl::Duration kVerdictTime = absl::Seconds(3);

// The standard library's clocks overflow on an infinite wait.
std::chrono::milliseconds Finite(absl::Duration duration) {
  return absl::ToChronoMilliseconds(std::min(duration, absl::Hours(24 * 365)));
}

}  // namespace

Monitor::Monitor(Descriptor hub, int rank, int size, absl::Duration timeout, absl::Duration grace)
    : hub_(std::move(hub)), rank_(rank), timeout_(timeout), grace_(grace), speaks_(rank == 0) {
  Send(hub_, {Notice::kHello, rank, absl::StrCat(size)});
  thread_ = std::thread([this] { Watch(); });
}

Monitor::~Monitor() {
  {
    const std::lock_guard lock(mutex_);
    done_ = true;
  }
  changed_.notify_all();
  shutdown(hub_.get(), SHUT_RDWR);
  thread_.join();
}

// Returns true once there is something to read. Returns false if rank 0 has been silent for the
// whole timeout while this rank is in a wait with no deadline.
bool Monitor::AwaitHub() const {
  const absl::Duration interval = PingInterval(timeout_);
  pollfd line = {hub_.get(), POLLIN, 0};
  // The hub is silent for one interval between its pings.
  for (absl::Duration silence; silence <= timeout_ + interval || waiters_without_deadline_ == 0;) {
    const int ready = poll(&line, 1, static_cast<int>(absl::ToInt64Milliseconds(interval)));
    if (ready > 0) return true;
    if (ready == 0) silence += interval;
  }
  return false;
}

void Monitor::Watch() {
  while (verdict().ok()) {
    const bool heard = AwaitHub();
    const std::optional<Notice> notice = heard ? Receive(hub_) : std::nullopt;
    const std::lock_guard lock(mutex_);
    if (done_) return;
    if (!notice) {
      if (rank_ == 1) speaks_ = true;
      Decide(absl::AbortedError(heard ? "rank 0 failed first: its process died, or its link was cut"
                                      : SilenceOf(0, timeout_)));
    } else if (notice->kind == Notice::kVerdict) {
      Decide(notice->number == 2 ? base::UsageError(notice->text)
                                 : absl::AbortedError(notice->text));
    } else if (notice->kind == Notice::kPing) {
      Send(hub_, {Notice::kPong, waiters_without_deadline_ > 0, ""});
    } else if (notice->kind == Notice::kRollCall) {
      Send(hub_, {Notice::kAnswer, waiters_ > 0, ""});
    } else {
      (notice->kind == Notice::kReady ? ready_ : done_) = true;
      dismissed_ = done_;
      changed_.notify_all();
    }
  }
  // The main thread may be deep in a computation, or waiting for a rank that is.
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, Finite(grace_), [this] { return done_; })) return;
  _exit(speaks_ ? base::Report(program_invocation_short_name, verdict_) : base::ExitCode(verdict_));
}

void Monitor::Decide(absl::Status verdict) {
  if (verdict_.ok()) verdict_ = std::move(verdict);
  changed_.notify_all();
}

absl::Status Monitor::AwaitReady() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return ready_ || done_ || !verdict_.ok(); });
  if (ready_) return absl::OkStatus();
  return verdict_.ok() ? absl::AbortedError("rank 0 left before the job had started") : verdict_;
}

bool Monitor::Settled(absl::Duration patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, Finite(patience),
                           [this] { return ready_ || done_ || !verdict_.ok(); });
}

absl::Status Monitor::Report(Notice::Kind kind, const absl::Status& error) {
  std::unique_lock lock(mutex_);
  if (!verdict_.ok()) return verdict_;
  int origin = -1;
  const std::string payload(error.GetPayload(kOriginPayload).value_or(absl::Cord()));
  if (!absl::SimpleAtoi(payload, &origin)) origin = -1;
  Send(hub_, {kind, base::ExitCode(error), std::string(error.message()), origin});
  changed_.wait_for(lock, Finite(kVerdictTime), [this] { return done_ || !verdict_.ok(); });
  if (verdict_.ok()) {
    speaks_ = true;
    Decide(absl::AbortedError(absl::StrCat(
        "rank ", rank_, " failed: ", error.message(), "; rank 0 ",
        done_ ? "has already finished" : "does not answer: it is stopped, or its link is cut")));
  }
  return verdict_;
}

absl::Status Monitor::Leave(absl::Duration patience) {
  std::unique_lock lock(mutex_);
  Send(hub_, {.kind = Notice::kGoodbye});
  changed_.wait_for(lock, Finite(patience), [this] { return done_ || !verdict_.ok(); });
  done_ = true;
  changed_.notify_all();
  return verdict_;
}

absl::Status Monitor::verdict() const {
  const std::lock_guard lock(mutex_);
  return verdict_;
}

}  // namespace baton::dist::internal
