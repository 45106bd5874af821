// What a job records of its steps besides checkpoints: their lines in the logs, and a trace of the
// first steps. Every rank has one, and rank 0's writes the files.
#ifndef BATON_LOOP_JOB_INTERNAL_LOGBOOK_H_
#define BATON_LOOP_JOB_INTERNAL_LOGBOOK_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/loop/job/internal/reporter.h"
#include "baton/loop/job/options.h"

namespace baton::loop::internal {

class Logbook {
 public:
  Logbook(dist::Group world, std::filesystem::path folder)
      : world_(std::move(world)), folder_(std::move(folder)) {}

  // Opens the logs of a run that has done `step` steps, and starts a trace if the options ask.
  absl::Status Open(int64_t step, const JobOptions& options);

  // Makes a step's metrics the line that `WriteLine` writes next.
  void BeginLine(const Metrics& metrics) { unwritten_ = metrics; }

  void Add(const std::string& name, double value) { unwritten_[name] = value; }

  // Writes what was added since the last line, if anything, as a line for `step`.
  absl::Status WriteLine(int64_t step);

  // `WriteLine`, and then ends the trace if it has enough steps. Every rank must call it.
  absl::Status EndStep(int64_t step);

  // `WriteLine`, and then ends the trace and the progress bar. Every rank must call it.
  absl::Status EndRun(int64_t step);

  // Closes the files. Lines are dropped until the next `Open`.
  void Close() { reporter_.reset(); }

 private:
  absl::Status EndTrace();

  const dist::Group world_;
  const std::filesystem::path folder_;
  std::optional<Reporter> reporter_;  // On rank 0, while the logs are open.
  Metrics unwritten_;
  int64_t last_traced_ = 0;  // 0 unless a trace is being taken.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_LOGBOOK_H_
