// Named sets of tensors that go with a rank's parameters. A checkpoint holds each under its
// parameter's name, so it follows that parameter to any layout.
#ifndef BATON_LOOP_JOB_INTERNAL_PARAMETER_STATES_H_
#define BATON_LOOP_JOB_INTERNAL_PARAMETER_STATES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/serialization/sharded.h"

namespace baton::loop::internal {

class ParameterStates {
 public:
  // The checkpoint's entry that holds the sets.
  static constexpr char kEntry[] = "parameter_state";

  explicit ParameterStates(const dist::Pipeline& pipeline) : pipeline_(pipeline) {}

  // Implements `Job::ParameterState`. Throws if `make` does, or gives a tensor that cannot be
  // saved.
  const module::NamedTensors& Get(const std::string& name,
                                  absl::FunctionRef<at::Tensor(const at::Tensor&)> make);

  // Null if there is no such set.
  const module::NamedTensors* Find(const std::string& name) const;
  void Remove(const std::string& name) { states_.erase(name); }
  bool empty() const { return states_.empty(); }

  // Appends views of what this rank writes. Over all ranks, each tensor appears exactly once.
  void AppendShare(std::vector<serialization::Shard>& share) const;

  // Loads every set that `checkpoint` holds, so that one which nobody asks for is still saved
  // again.
  absl::Status Restore(const serialization::Value& checkpoint);

 private:
  const dist::Pipeline& pipeline_;
  std::map<std::string, module::NamedTensors> states_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_PARAMETER_STATES_H_
