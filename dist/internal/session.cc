#include "baton/dist/internal/session.h"

#include <exception>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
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
  session.store =
      c10::make_intrusive<c10d::PrefixStore>(absl::StrCat("baton/", env.attempt, "/", joined++),
                                             c10::make_intrusive<c10d::TCPStore>(host, options));
  return absl::OkStatus();
}

absl::Status StartMonitor(const Environment& env, absl::Duration grace, Session& session) {
  if (env.rank == 0) {
    ABSL_ASSIGN_OR_RETURN(Descriptor listener, Listen(env.one_machine ? kLoopback : "", 0));
    session.store->set("hub", absl::StrCat(LocalPort(listener), " ", session.address));
    session.hub = std::make_unique<Hub>(std::move(listener), env.size, session.timeout);
  }
  const std::string hub = session.store->get_to_str("hub");
  // The master's name may mean a loopback address to the master itself.
  const std::string published = hub.substr(hub.find(' ') + 1);
  const bool local = absl::StartsWith(published, "127.") || published == "::1";
  ABSL_ASSIGN_OR_RETURN(Descriptor line,
                        Connect(local && !env.one_machine ? env.master_addr : published,
                                std::stoi(hub), session.timeout));
  KeepAlive(line, session.timeout);
  session.monitor =
      std::make_unique<Monitor>(std::move(line), env.rank, env.size, session.timeout, grace);
  return session.monitor->AwaitReady();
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
  ABSL_RETURN_IF_ERROR(base::Catching([&] { return StartMonitor(env, grace, *session); }));
  return session;
}

Session::~Session() {
  if (monitor == nullptr) return;
  if (std::uncaught_exceptions() > 0) {
    monitor->Report(Notice::kFailed, absl::InternalError("it threw an exception")).IgnoreError();
  }
  // This rank may be leaving on an error that it told no one of, so it must not linger.
  monitor->Leave(absl::Seconds(2)).IgnoreError();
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
