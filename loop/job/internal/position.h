// How far a run has come and what it is a run of, as its checkpoints record it.
#ifndef BATON_LOOP_JOB_INTERNAL_POSITION_H_
#define BATON_LOOP_JOB_INTERNAL_POSITION_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "baton/dist/group.h"
#include "baton/loop/job/internal/best.h"
#include "baton/loop/job/internal/run_folder.h"
#include "baton/serialization/value.h"

namespace baton::loop::internal {

struct Position {
  // The checkpoint's entry that holds this.
  static constexpr char kEntry[] = "baton";

  serialization::Value ToValue() const;

  int64_t step = 0;
  int64_t samples = 0;
  double lr = 0;          // The last step's learning rate. A resume computes its own.
  std::string optimizer;  // The optimizer's name. `Learner::Restore` reads it.
  std::map<std::string, std::string> settings;

  // The fields below need format version 2, unless they have their defaults.
  double lr_scale = 1;
  Best best;
  // After `Job::Stop`, the length that the run had: in samples if it was measured in them, or else
  // in steps.
  int64_t stopped_within = 0;
  bool has_extras = false;  // Whether there are callbacks or parameter states. It is not saved.
};

// Returns the position of the folder's newest sound checkpoint, or step 0 if it has no checkpoint.
// Newer, damaged checkpoints are set aside with a warning. Fails, and changes nothing, if all are
// damaged or the `settings` differ, though a checkpoint may lack the settings named in `newer`.
// Every rank must call this.
absl::StatusOr<Position> FindPosition(const dist::Group& world, const RunFolder& folder,
                                      const std::map<std::string, std::string>& settings,
                                      const std::set<std::string>& newer);

// Returns the position of the checkpoint of `step`, which must exist and be sound. Every rank must
// call this.
absl::StatusOr<Position> ReadPosition(const dist::Group& world, const RunFolder& folder,
                                      int64_t step,
                                      const std::map<std::string, std::string>& settings);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_POSITION_H_
