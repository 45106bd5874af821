#include "baton/loop/signals.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <string_view>
#include <tuple>
#include <vector>

namespace baton::loop {
namespace {

constexpr std::array<int, 4> kSignals = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
constexpr int64_t kEchoNanoseconds = 20'000'000;

// The state that the signal handler uses.
static_assert(std::atomic<int64_t>::is_always_lock_free);
std::atomic<int> first_signal;
std::atomic<bool> immediate;
std::atomic<bool> announce;
std::atomic<int> guards_that_call_earlier;
// When the first signal came from the parent process, and from any other sender. 0 if none has.
std::atomic<int64_t> from_parent_at;
std::atomic<int64_t> from_others_at;

struct Registry {
  std::mutex mutex;
  std::vector<const SignalOptions*> live;
  std::array<struct sigaction, kSignals.size()> earlier;
  std::array<bool, kSignals.size()> taken;
};

Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

void CallEarlierHandler(int signal, siginfo_t* info, void* context) {
  const struct sigaction& earlier =
      TheRegistry().earlier[std::ranges::find(kSignals, signal) - kSignals.begin()];
  if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) return;
  if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(signal, info, context);
  } else {
    earlier.sa_handler(signal);
  }
}

[[noreturn]] void DieBy(int signal, siginfo_t* info, void* context) {
  if (guards_that_call_earlier > 0) CallEarlierHandler(signal, info, context);
  std::signal(signal, SIG_DFL);
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  raise(signal);
  _exit(128 + signal);  // A container's first process is immune to default actions.
}

void Handle(int signal, siginfo_t* info, void* context) {
  if (signal == SIGPIPE) return;
  if (immediate) DieBy(signal, info, context);
  int none = 0;
  if (first_signal.compare_exchange_strong(none, signal == SIGHUP ? SIGTERM : signal) && announce) {
    constexpr std::string_view kNotice =
        "\nStopping after this step, to save. A second Ctrl-C ends the run at once, unsaved.\n";
    const int interrupted_error = errno;
    std::ignore = write(STDERR_FILENO, kNotice.data(), kNotice.size());
    errno = interrupted_error;
  }
  // Closing a terminal sends one SIGHUP from the shell and another from the kernel.
  if (signal == SIGHUP) return;

  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1'000'000'000 + time.tv_nsec + 1;
  // A terminal's signal has no sender.
  const pid_t sender = info->si_code == SI_KERNEL ? -1 : info->si_pid;
  int64_t first_at = 0;
  std::atomic<int64_t>& of_class = sender == getppid() ? from_parent_at : from_others_at;
  if (of_class.compare_exchange_strong(first_at, now)) return;
  if (sender == getpid() || now - first_at >= kEchoNanoseconds) DieBy(signal, info, context);
}

}  // namespace

StopSignals::StopSignals(SignalOptions options) : options_(options) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.live.push_back(&options_);
  immediate = options_.immediate;
  announce = options_.announce;
  if (options_.call_earlier_handler) ++guards_that_call_earlier;
  if (registry.live.size() > 1) return;

  first_signal = 0;
  from_parent_at = 0;
  from_others_at = 0;
  struct sigaction action = {};
  action.sa_sigaction = Handle;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigemptyset(&action.sa_mask);
  for (const int signal : kSignals) sigaddset(&action.sa_mask, signal);
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &registry.earlier[i]);
    registry.taken[i] = kSignals[i] == SIGINT || kSignals[i] == SIGTERM ||
                        registry.earlier[i].sa_handler == SIG_DFL;
    if (registry.taken[i]) sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  std::erase(registry.live, &options_);
  if (options_.call_earlier_handler) --guards_that_call_earlier;
  if (!registry.live.empty()) {
    immediate = registry.live.back()->immediate;
    announce = registry.live.back()->announce;
    return;
  }
  for (size_t i = 0; i < kSignals.size(); ++i) {
    if (registry.taken[i]) sigaction(kSignals[i], &registry.earlier[i], nullptr);
  }
}

int StopSignals::requested() const { return first_signal.load(std::memory_order_relaxed); }

}  // namespace baton::loop
