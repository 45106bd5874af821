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
  // The number of iterations. Must not be negative.
  int64_t count = 0;
  // Added to the tracker's step before each iteration. Must not be negative. With 0, the body
  // calls `Tracker::Advance`.
  int64_t stride = 1;
  // Intervals in global steps. After an iteration that reaches or passes a multiple of
  // `write_every`, metrics are written. At a multiple of `line_every`, they are left standing on a
  // console line. 0 or less means only at the end.
  int64_t write_every = 10;
  int64_t line_every = 0;
  SignalOptions signals;
  // Set this with several ranks, so that a signal to any rank stops all after the same iteration.
  // Every rank must then run a loop with the same `count` and `stop_every`.
  Reduce reduce;
  // The loop checks for a signal after every `stop_every` iterations, and after the last. With
  // `reduce`, each check is a collective. Must be at least 1.
  int64_t stop_every = 1;
};

// A range whose elements are the tracker's global steps. Check `status()` after the loop.
class Loop {
 public:
  // Destroying the iterator ends the loop, so metrics are also written after a `break`, a `return`
  // or an exception.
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

  // `tracker` must outlive the loop.
  Loop(Tracker& tracker, LoopOptions options);

  // Starts `count` new iterations from the tracker's current step, and installs the signal
  // handlers.
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }

  int64_t size() const { return options_.count; }
  // The index of the current iteration, from 0. After the loop, the number of iterations that ran
  // to their end.
  int64_t index() const { return index_; }

  // OK, or why the loop ended early: cancelled (`base::StoppedBySignal`) after a signal, invalid
  // argument for bad options, out of range if the global step would overflow, or the error of a
  // failed write or reduction.
  //
  // After a signal, the handlers stay installed until the loop is destroyed, so that they also
  // protect a save that follows the loop.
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
  int64_t earlier_step_ = 0;  // The global step before the current iteration.
  absl::Status status_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_LOOP_H_
