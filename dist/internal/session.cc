#include "baton/dist/internal/session.h"

#include <exception>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "baton/base/errors.h"

namespace baton::dist::internal {
namespace {

absl::Status OpenStore(const Environment& env, Session& session) {
  c10d::TCPStoreOptions options;
  options.port = env.master_port;
  options.waitWorkers = false;
  options.timeout = absl::ToChronoMilliseconds(session.timeout);
  options.isServer = env.rank == 0 && !env.agent_store;
  const std::string host = env.one_machine && !env.agent_store ? kLoopback : env.master_addr;

  // Left to itself, the store would listen on every interface.
  Descriptor listener;
  if (options.isServer) {
    auto listening = Listen(env.one_machine ? kLoopback : "", env.master_port);
    if (!listening.ok()) {
      return absl::UnavailableError(
          absl::StrCat(listening.status().message(), "; choose another MASTER_PORT"));
    }
    listener = *std::move(listening);
  }
  // This waits for the server more quietly than the store would, and finds the interface to use.
  auto probe = Connect(host, env.master_port, session.timeout);
  ABSL_RETURN_IF_ERROR(base::Within("cannot reach rank 0", probe.status()));
  if (!env.one_machine) session.address = LocalAddress(*probe);
  if (options.isServer) options.masterListenFd = listener.Release();

  // A process may join several jobs in turn through a store that outlives them.
  static int joined = 0;
  session.store = c10::make_intrusive<c10d::PrefixStore>(
      absl::StrCat("baton/", joined++), c10::make_intrusive<c10d::TCPStore>(host, options));
  return absl::OkStatus();
}

// torchrun keeps one store over all restarts of a job, and its agents count the restarts
// differently, so no rank knows beforehand which keys are this attempt's. Rank 0 therefore numbers
// the attempt. Each other rank draws a ticket from a counter in the store, and rank 0 answers
// tickets until all have joined. A ticket is never drawn twice, so its answer cannot be left over
// from an earlier attempt.
constexpr char kTickets[] = "tickets";

struct Invitation {
  std::string attempt;
  int hub_port = 0;
  std::string hub_address;
};

std::string AnswerKey(int64_t ticket) { return absl::StrCat("answer/", ticket); }

Invitation AskForInvitation(c10d::Store& store) {
  const std::vector<std::string> words =
      absl::StrSplit(store.get_to_str(AnswerKey(store.add(kTickets, 1))), ' ');
  return {words.at(0), std::stoi(words.at(1)), words.at(2)};
}

void Invite(const Invitation& invitation, c10d::Store& store, Monitor& monitor) {
  const std::string answer =
      absl::StrCat(invitation.attempt, " ", invitation.hub_port, " ", invitation.hub_address);
  int64_t answered = 0;
  do {
    const int64_t drawn = store.add(kTickets, 0);
    while (answered < drawn) store.set(AnswerKey(++answered), answer);
  } while (!monitor.Settled(absl::Milliseconds(5)));
}

// The master's name may mean a loopback address to the master itself, as on Debian and Ubuntu. Its
// ranks then take the interface that leads to a rank on another machine, which has set this key.
constexpr char kRemoteAddress[] = "remote_address";

absl::Status LeaveLoopback(Session& session) {
  if (!IsLoopback(session.address) || !session.store->check({kRemoteAddress})) {
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(session.address, AddressTowards(session.store->get_to_str(kRemoteAddress)));
  return absl::OkStatus();
}

// Starts the monitor, and leaves `session.store` holding only the keys of this attempt.
absl::Status Meet(const Environment& env, absl::Duration grace, Session& session) {
  const c10::intrusive_ptr<c10d::Store> all_attempts = session.store;
  Invitation invitation;
  if (env.rank == 0) {
    ABSL_ASSIGN_OR_RETURN(Descriptor listener, Listen(env.one_machine ? kLoopback : "", 0));
    invitation = {absl::StrCat(all_attempts->add("attempts", 1)), LocalPort(listener),
                  session.address};
    session.hub = std::make_unique<Hub>(std::move(listener), env.size, session.timeout);
  } else {
    invitation = AskForInvitation(*all_attempts);
  }
  session.store = c10::make_intrusive<c10d::PrefixStore>(invitation.attempt, all_attempts);
  if (!IsLoopback(session.address)) {
    // Unlike `set`, this returns only once the store has the key.
    session.store->compareSet(kRemoteAddress, std::string(), session.address);
  }

  const bool by_name = IsLoopback(invitation.hub_address) && !env.one_machine;
  ABSL_ASSIGN_OR_RETURN(Descriptor line, Connect(by_name ? env.master_addr : invitation.hub_address,
                                                 invitation.hub_port, session.timeout));
  KeepAlive(line, session.timeout);
  session.monitor =
      std::make_unique<Monitor>(std::move(line), env.rank, env.size, session.timeout, grace);
  if (env.rank == 0) Invite(invitation, *all_attempts, *session.monitor);
  ABSL_RETURN_IF_ERROR(session.monitor->AwaitReady());
  return env.one_machine ? absl::OkStatus() : LeaveLoopback(session);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Join(const Environment& env,
                                                       absl::Duration timeout,
                                                       absl::Duration grace) {
  auto session = std::make_shared<Session>();
  session->timeout = timeout;
  if (env.size == 1) {
    session->store = c10::make_intrusive<c10d::HashStore>();
    return session;
  }
  ABSL_RETURN_IF_ERROR(base::Catching([&] { return OpenStore(env, *session); }));
  ABSL_RETURN_IF_ERROR(base::Catching([&] { return Meet(env, grace, *session); }));
  return session;
}

Session::~Session() {
  if (monitor != nullptr) {
    if (std::uncaught_exceptions() > 0) {
      monitor->Report(Notice::kFailed, absl::InternalError("it threw an exception")).IgnoreError();
    }
    // This rank may be leaving on an error that it told no one of, so it must not linger.
    monitor->Leave(absl::Seconds(2)).IgnoreError();
  }
  const bool succeeded = monitor == nullptr || (monitor->dismissed() && verdict().ok());
  if (succeeded) base::Catching([&] { retired.ShutDownAll(); }).IgnoreError();
  retired.Leak();
}

absl::Status Session::Communicate(absl::FunctionRef<void()> call,
                                  absl::FunctionRef<std::string()> describe) const {
  ABSL_RETURN_IF_ERROR(verdict());
  const absl::Status status = base::Catching(call);
  if (status.ok()) return absl::OkStatus();
  const bool late = absl::StrContainsIgnoreCase(status.message(), "timed out") ||
                    absl::StrContainsIgnoreCase(status.message(), "timeout");
  const absl::Status error =
      late ? absl::DeadlineExceededError(
                 absl::StrCat(describe(), " timed out after ", absl::FormatDuration(timeout)))
           : base::Within(describe(), status);
  return monitor ? monitor->Report(late ? Notice::kTimedOut : Notice::kCutOff, error) : error;
}

}  // namespace baton::dist::internal
