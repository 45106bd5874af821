// Rank 0's record of a job: its options, its metrics, and its progress on the console.
#ifndef BATON_LOOP_JOB_INTERNAL_REPORTER_H_
#define BATON_LOOP_JOB_INTERNAL_REPORTER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "baton/loop/internal/metric_files.h"
#include "baton/loop/job/options.h"
#include "baton/loop/progress.h"

namespace baton::loop::internal {

class Reporter {
 public:
  // Writes options.json, opens the metric files, and drops what was logged after step `done`.
  static absl::StatusOr<Reporter> Open(const std::filesystem::path& folder, int64_t done, int ranks,
                                       const JobOptions& options);

  // Logs a line of metrics. A step's first line has its "loss". Anything logged for that step later
  // gets a second line.
  absl::Status Add(int64_t step, const Metrics& metrics);

  // Leaves the progress bar standing, so that others can print.
  void EndProgress() { bar_.reset(); }

 private:
  explicit Reporter(MetricFiles files) : files_(std::move(files)) {}

  void Show(int64_t step, const Metrics& metrics);

  MetricFiles files_;
  std::unique_ptr<ProgressBar> bar_;
  std::string unit_;
  int64_t last_step_ = 0;
  // Decaying sums, for a speed that does not flicker.
  double recent_weight_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_REPORTER_H_
