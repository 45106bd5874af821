// A range-for over global steps that writes metrics, shows progress and stops cleanly on Ctrl-C.
//
//   Loop loop(tracker, {.count = 1000});
//   for (const int64_t step : loop) tracker.Add("loss", Train(step));
//   Save();
//   return loop.status();
#ifndef BATON_LOOP_LOOP_H_
#define BATON_LOOP_LOOP_H_

#include <cstdint>
#include <iterator>
#include <optional>

#include "absl/status/status.h"
#include "baton/loop/reduce.h"
#include "baton/loop/signals.h"
#include "baton/loop/tracker.h"

namespace baton::loop {

struct LoopOptions {
  // How many iterations there are.
  int64_t count = 0;
  // Added to the tracker's step before each iteration. With 0, the body calls `Tracker::Advance`.
  int64_t stride = 1;
  // In global steps: metrics are written, or left standing on the console, after an iteration that
  // reached or passed a multiple. 0 or less means only at the end.
  int64_t write_every = 10;
  int64_t line_every = 0;
  SignalOptions signals;
  // With several ranks, makes a signal to any of them stop all after the same iteration.
  Reduce reduce;
  // A stop is considered after every this many iterations. With `reduce`, each time is a
  // collective.
  int64_t stop_every = 1;
};

class Loop {
 public:
  // Its end is the loop's: after a `break`, a `return` or an exception too, metrics are written.
  class Iterator {
   public:
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;
    ~Iterator() { loop_.End(); }

    int64_t operator*() const { return loop_.tracker_.step(); }
    void operator++() { loop_.Next(); }
    bool operator==(std::default_sentinel_t) const { return !loop_.running(); }

   private:
    friend class Loop;
    explicit Iterator(Loop& loop) : loop_(loop) {}

    Loop& loop_;
  };

  Loop(Tracker& tracker, LoopOptions options);

  // Starts the count afresh, from the tracker's current step.
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }

  int64_t size() const { return options_.count; }
  // Of the current iteration, from 0. After the loop, how many iterations ran to their end.
  int64_t index() const { return index_; }

  // Why the loop ended early: `base::StoppedBySignal`, a failed write or reduction, or bad options.
  // After a signal its handlers stay until the loop is destroyed, to cover a save.
  const absl::Status& status() const { return status_; }

 private:
  bool running() const { return index_ < options_.count && status_.ok(); }
  void Start();
  void Next();
  void End();

  Tracker& tracker_;
  const LoopOptions options_;
  std::optional<StopSignals> signals_;
  std::optional<Section> section_;
  int64_t index_ = 0;
  int64_t earlier_step_ = 0;  // Before the current iteration.
  absl::Status status_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_LOOP_H_
