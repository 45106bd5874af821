// One rank's process, which cannot outlive this object or this process.
#ifndef BATON_DIST_INTERNAL_CHILD_H_
#define BATON_DIST_INTERNAL_CHILD_H_

#include <sys/types.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/dist/internal/sockets.h"

namespace baton::dist::internal {

class Child {
 public:
  // Forks a process, in a process group of its own, that exits with the result of `main`. With a
  // `label`, its output passes through `Relay`.
  static absl::StatusOr<std::unique_ptr<Child>> Start(const std::function<int()>& main,
                                                      const std::optional<std::string>& label);
  ~Child();

  // Sends `signal` to the child and to the processes that it started.
  void Signal(int signal) const;

  // Returns the child's wait status, once only, when it has ended. Kills any processes that it left
  // running.
  std::optional<int> Reap();
  bool running() const { return pid_ > 0; }
  // Whether the child is alive but stopped by a signal.
  bool suspended() const;

  // Copies the whole lines that the child has written to this process's stdout and stderr, each
  // after the label.
  void Relay();
  // The descriptor to poll before `Relay`, for stdout (0) or stderr (1). Negative if there is none.
  int output(int stream) const { return streams_[stream].pipe.get(); }

 private:
  struct Stream {
    Descriptor pipe;
    std::string unfinished;
  };

  pid_t pid_ = 0;
  std::string label_;
  Descriptor lifeline_;
  std::array<Stream, 2> streams_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_CHILD_H_
