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

  // Reaches the processes that it started, too.
  void Signal(int signal) const;

  // Its wait status, once, when it has ended. What it left running is killed.
  std::optional<int> Reap();
  bool running() const { return pid_ > 0; }
  // Whether it is running but stopped by a signal.
  bool suspended() const;

  // Copies the whole lines that it has written to stdout and stderr, each after the label.
  void Relay();
  // What to poll for that. Negative if there is nothing.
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
