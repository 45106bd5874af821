#include "baton/dist/internal/hub.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"

namespace baton::dist::internal {
namespace {

constexpr absl::Duration kRollCallTime = absl::Seconds(1);
constexpr int kUsageExitCode = 2;

}  // namespace

Hub::Hub(Descriptor listener, int size, absl::Duration timeout)
    : listener_(std::move(listener)),
      wake_(eventfd(0, EFD_CLOEXEC)),
      size_(size),
      timeout_(timeout),
      deadline_(absl::Now() + timeout),
      thread_([this] { Serve(); }) {}

Hub::~Hub() {
  eventfd_write(wake_.get(), 1);
  thread_.join();
  Announce({.kind = Notice::kDone});
}

void Hub::Serve() {
  while (true) {
    std::vector<pollfd> watched = {{wake_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const Member& member : members_) watched.push_back({member.socket.get(), POLLIN, 0});
    const int64_t left = absl::ToInt64Milliseconds(std::min(deadline_, next_ping_) - absl::Now());
    poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left, 1, 60'000)));
    for (size_t i = 2; i < watched.size(); ++i) {
      if (watched[i].revents != 0) Hear(members_[i - 2]);
    }
    if (watched[0].revents != 0) return;
    if (watched[1].revents != 0 && listener_.get() >= 0) Accept();
    if (absl::Now() >= deadline_) DecideAtDeadline();
    if (absl::Now() >= next_ping_) Ping();
  }
}

// A busy rank still answers pings, from its monitor's thread. A rank that does not answer would
// never end another rank's wait with no deadline, so its silence then fails the job.
void Hub::Ping() {
  next_ping_ = absl::Now() + PingInterval(timeout_);
  const bool awaited = std::ranges::any_of(members_, [](const Member& member) {
    return member.waits_without_deadline &&
           member.silence.value_or(absl::ZeroDuration()) == absl::ZeroDuration();
  });
  for (Member& member : members_) {
    if (member.rank < 0 || member.socket.get() < 0) continue;
    if (!member.silence) {
      member.silence = absl::ZeroDuration();
      Send(member.socket, {.kind = Notice::kPing});
      continue;
    }
    *member.silence += PingInterval(timeout_);
    if (awaited && !member.finished && *member.silence >= timeout_) {
      Consider({Notice::kFailed, 1, SilenceOf(member.rank, timeout_)});
    }
  }
}

void Hub::Accept() {
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (socket.get() < 0) return;
  KeepAlive(socket, timeout_);
  // Half a notice must not hold up the others.
  const timeval limit = absl::ToTimeval(absl::Seconds(5));
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  if (verdict_) Send(socket, *verdict_);
  members_.push_back(
      {.socket = std::move(socket), .waiting = std::nullopt, .silence = std::nullopt});
}

void Hub::Hear(Member& member) {
  std::optional<Notice> notice = Receive(member.socket);
  const std::string who = absl::StrCat("rank ", member.rank);
  if (!notice) {
    member.socket = Descriptor();
    if (member.rank >= 0 && !member.finished) {
      Consider({Notice::kFailed, 1, who + " failed first: its process died, or its link was cut"});
    }
  } else if (member.rank < 0) {
    if (notice->kind == Notice::kHello) Greet(member, *notice);
  } else if (notice->kind == Notice::kAnswer) {
    member.waiting = member.waiting.value_or(notice->number != 0);
  } else if (notice->kind == Notice::kPong) {
    member.silence.reset();
    member.waits_without_deadline = notice->number != 0;
  } else if (notice->kind == Notice::kGoodbye) {
    if (!std::exchange(member.finished, true) && ++finished_ == size_ && !best_report_) {
      Announce({.kind = Notice::kDone});
    }
  } else if (notice->kind <= Notice::kCutOff) {
    member.waiting = true;
    // Bad usage is no one rank's fault.
    if (notice->number != kUsageExitCode) {
      notice->text = absl::StrCat("rank ", notice->origin >= 0 ? notice->origin : member.rank,
                                  " failed first: ", notice->text);
    }
    Consider(*std::move(notice));
  }
}

void Hub::Greet(Member& member, const Notice& hello) {
  const auto same = [&](const Member& other) { return other.rank == hello.number; };
  if (hello.text != absl::StrCat(size_) || hello.number < 0 || hello.number >= size_) {
    return Consider({Notice::kFailed, 1,
                     absl::StrCat("WORLD_SIZE is ", size_, " on rank 0, but ", hello.text,
                                  " on rank ", hello.number)});
  }
  if (std::ranges::any_of(members_, same)) {
    return Consider({Notice::kFailed, 1, absl::StrCat("two processes have RANK ", hello.number)});
  }
  member.rank = hello.number;
  if (++joined_ < size_) return;
  listener_ = Descriptor();
  deadline_ = absl::InfiniteFuture();
  next_ping_ = absl::Now() + PingInterval(timeout_);
  if (!verdict_) Announce({.kind = Notice::kReady});
}

void Hub::Consider(Notice report) {
  if (verdict_) return;
  if (report.kind == Notice::kFailed) {
    verdict_ = {Notice::kVerdict, report.number, report.text};
    Announce(*verdict_);
  } else if (!best_report_) {
    // This may be only an effect of another rank's failure, so wait a moment for its cause.
    deadline_ = absl::Now() + kRollCallTime;
    Announce({.kind = Notice::kRollCall});
  }
  if (!best_report_ || report.kind < best_report_->kind) best_report_ = std::move(report);
}

void Hub::DecideAtDeadline() {
  deadline_ = absl::InfiniteFuture();
  std::string text;
  if (best_report_) {
    text = best_report_->text;
    for (const Member& member : members_) {
      if (member.rank < 0 || member.waiting == true) continue;
      absl::StrAppend(&text, "; rank ", member.rank,
                      member.finished  ? " has already finished"
                      : member.waiting ? " is stalled, or busy with something else"
                                       : " does not answer: it is stopped, or its link is cut");
    }
  } else {
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (std::ranges::find(members_, rank, &Member::rank) == members_.end()) {
        missing.push_back(rank);
      }
    }
    text = absl::StrCat("these ranks did not join within ", absl::FormatDuration(timeout_), ": ",
                        absl::StrJoin(missing, ", "));
  }
  Consider({Notice::kFailed, 1, text});
}

void Hub::Announce(const Notice& notice) {
  // Rank 0 hears last, because it may exit as soon as it does, and take this thread with it.
  for (const bool zero : {false, true}) {
    for (const Member& member : members_) {
      if ((member.rank == 0) == zero) Send(member.socket, notice);
    }
  }
}

}  // namespace baton::dist::internal
