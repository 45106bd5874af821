// Autograd runs an accelerator's part of a backward pass on that device's own thread, which does
// not see the caller's `thread_local` state. A scope that sets such state therefore also holds a
// `BackwardOnThisThread`.
#ifndef BATON_MODULE_INTERNAL_BACKWARD_ON_THIS_THREAD_H_
#define BATON_MODULE_INTERNAL_BACKWARD_ON_THIS_THREAD_H_

#include <c10/core/AutogradState.h>

namespace baton::module::internal {

// While it lives, a backward pass that this thread starts runs wholly on it, as on the CPU.
class BackwardOnThisThread {
 public:
  BackwardOnThisThread() { State().set_multithreading_enabled(false); }
  BackwardOnThisThread(const BackwardOnThisThread&) = delete;
  BackwardOnThisThread& operator=(const BackwardOnThisThread&) = delete;
  ~BackwardOnThisThread() { State().set_multithreading_enabled(before_); }

 private:
  static c10::AutogradState& State() { return c10::AutogradState::get_tls_state(); }

  bool before_ = State().get_multithreading_enabled();
};

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_BACKWARD_ON_THIS_THREAD_H_
