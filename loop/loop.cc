#include "baton/loop/loop.h"

#include <limits>
#include <utility>

#include "baton/loop/internal/stop_vote.h"

namespace baton::loop {

Loop::Loop(Tracker& tracker, LoopOptions options)
    : tracker_(tracker), options_(std::move(options)) {}

Loop::Iterator Loop::begin() {
  index_ = 0;
  status_ = absl::OkStatus();
  if (options_.count < 0 || options_.stride < 0 || options_.stop_every < 1) {
    status_ = absl::InvalidArgumentError(
        "a loop's count and stride must be at least 0, and its stop_every at least 1");
  }
  signals_.emplace(options_.signals);
  section_.emplace(tracker_, "loop", running() ? options_.count : 0);
  Start();
  return Iterator(*this);
}

void Loop::Start() {
  if (!running()) return;
  earlier_step_ = tracker_.step();
  if (earlier_step_ > std::numeric_limits<int64_t>::max() - options_.stride) {
    status_ = absl::OutOfRangeError("the global step has outgrown 64 bits");
    return;
  }
  tracker_.Advance(options_.stride);
}

void Loop::Next() {
  const auto due = [&](int64_t interval) {
    return interval > 0 && tracker_.step() / interval != earlier_step_ / interval;
  };
  section_->Progress(++index_);
  const bool last = index_ == options_.count;
  if (last || index_ % options_.stop_every == 0) {
    status_ = internal::VoteToStop(*signals_, options_.reduce, tracker_.step());
  }
  // `End` writes for the last iteration, so that its step has one line.
  if (running() && due(options_.write_every)) status_ = tracker_.Write();
  if (running() && due(options_.line_every)) tracker_.NewLine();
  Start();
}

void Loop::End() {
  if (!section_) return;
  if (!absl::IsCancelled(status_)) signals_.reset();
  status_.Update(section_->Finish());
  section_.reset();
}

}  // namespace baton::loop
