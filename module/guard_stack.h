// Scope guards that are chosen at run time.
//
//   module::GuardStack guards;
//   if (!training) guards.Enter<at::NoGradGuard>();
//   if (stage) guards.Enter<module::StageScope>(*stage);
#ifndef BATON_MODULE_GUARD_STACK_H_
#define BATON_MODULE_GUARD_STACK_H_

#include <memory>
#include <utility>
#include <vector>

namespace baton::module {

// Destroys its guards in reverse order, which a `std::vector` does not promise.
class GuardStack {
 public:
  GuardStack() = default;
  GuardStack(const GuardStack&) = delete;
  GuardStack& operator=(const GuardStack&) = delete;
  ~GuardStack() { LeaveAll(); }

  // Constructs a `Guard` from `args` on top of the stack. It need not be movable, and may be an
  // `absl::Cleanup`.
  template <typename Guard, typename... Args>
  Guard& Enter(Args&&... args) {
    auto guard = std::make_shared<Guard>(std::forward<Args>(args)...);
    guards_.push_back(guard);
    return *guard;
  }

  // Destroys every guard now, the latest first.
  void LeaveAll() {
    while (!guards_.empty()) guards_.pop_back();
  }

 private:
  std::vector<std::shared_ptr<void>> guards_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_GUARD_STACK_H_
