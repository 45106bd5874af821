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
  // Whether the handler that the program had installed for a signal runs before that signal ends
  // the process. It holds while this guard lives, also within newer ones.
  bool call_earlier_handler = false;
};

// While one exists, the first SIGINT or SIGTERM is noted, and a second ends the process at once, by
// that signal's default action. The last one to go restores the earlier handlers and forgets the
// request. Nested ones share the request, and the newest one's options apply.
//
// A lost terminal or reader is no reason to lose work. So unless the program handles or ignores
// them, SIGHUP is a request like SIGTERM, though never a second one, and SIGPIPE is ignored.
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

  // 0, or the first signal that came: SIGINT or SIGTERM. Costs one atomic load.
  int requested() const;

 private:
  const SignalOptions options_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_SIGNALS_H_
