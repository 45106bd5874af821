// Turns Ctrl-C and SIGTERM into a request that a loop answers when it is ready.
//
//   StopSignals signals;
//   while (signals.requested() == 0) Step();
//   Save();
#ifndef BATON_LOOP_SIGNALS_H_
#define BATON_LOOP_SIGNALS_H_

namespace baton::loop {

struct SignalOptions {
  // Whether the first signal already ends the process. Default: it is only a request.
  bool immediate = false;
  // Whether the first signal prints at once that the process will stop after this step.
  bool announce = false;
  // Whether a signal that is about to end the process first calls the handler that the program had
  // installed for it. This applies as long as this `StopSignals` lives, even within newer ones.
  bool call_earlier_handler = false;
};

// While a `StopSignals` exists, the first SIGINT or SIGTERM is only recorded. A second ends the
// process at once, by that signal's default action. Nested instances share the request, and the
// newest one's options apply. Destroying the last instance restores the earlier handlers and
// forgets the request.
//
// Losing the terminal or a pipe's reader should not lose work. So unless the program handles or
// ignores them, SIGHUP is a request like SIGTERM, though it never counts as a second signal, and
// SIGPIPE is ignored.
//
// One Ctrl-C can arrive twice: directly, and forwarded by a launcher. So signals from the parent
// process are counted apart from all others. A repeat from another process within 20 ms is not
// counted at all, because `timeout` signals both its child and the child's group.
class StopSignals {
 public:
  explicit StopSignals(SignalOptions options = {});

  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // Returns the first signal that came, SIGINT or SIGTERM, or 0 if none has. Costs one atomic load.
  int requested() const;

 private:
  const SignalOptions options_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_SIGNALS_H_
