// Calling a job's callbacks so that the ranks stay in step.
//
// A callback may steer the job on one rank alone, say on the one that holds the layer that it
// watches. So each such call is noted as a command, and after every callback the ranks exchange
// their commands and errors. All then carry out all commands, the lowest rank's last.
#ifndef BATON_LOOP_JOB_INTERNAL_CALLBACKS_H_
#define BATON_LOOP_JOB_INTERNAL_CALLBACKS_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "baton/dist/group.h"
#include "baton/loop/job/callback.h"

namespace baton::loop::internal {

// A steering call on the job, such as `Job::Stop`. Carrying one out twice is the same as once.
struct Command {
  enum class Kind { kStop, kSave, kLog, kScale, kTrainable };

  Kind kind = Kind::kStop;
  std::string name = {};
  double value = 0;
};

class Callbacks {
 public:
  explicit Callbacks(dist::Group world) : world_(std::move(world)) {}

  absl::Status Add(std::string name, std::shared_ptr<Callback> callback);

  bool empty() const { return callbacks_.empty(); }
  std::string names() const;

  // Keeps `command` for the other ranks, if a callback is running.
  void Note(const Command& command);

  // Runs `call` on each callback. With `patient`, the ranks wait for each other past the deadline,
  // which costs more. Errors name `event`, the callback and the rank.
  absl::Status Call(const char* event, bool patient,
                    absl::FunctionRef<absl::Status(Callback&)> call,
                    absl::FunctionRef<void(const Command&)> carry_out);

  // Returns a dict of the callbacks' states by name, without the callbacks that have none.
  absl::StatusOr<serialization::Value> SaveState() const;
  absl::Status LoadState(const serialization::Value& states);

 private:
  absl::Status Exchange(const absl::Status& status, bool patient,
                        absl::FunctionRef<void(const Command&)> carry_out);

  dist::Group world_;
  std::vector<std::pair<std::string, std::shared_ptr<Callback>>> callbacks_;
  bool calling_ = false;
  std::vector<Command> commands_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_CALLBACKS_H_
