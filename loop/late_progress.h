// A progress bar over bytes that appears only once the work has lasted a second.
//
//   LateProgress progress("Tokenizing", bytes);
//   progress.Update(bytes_done);
#ifndef BATON_LOOP_LATE_PROGRESS_H_
#define BATON_LOOP_LATE_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "baton/loop/progress.h"

namespace baton::loop::internal {

class LateProgress {
 public:
  explicit LateProgress(std::string label, int64_t total_bytes = 0)
      : label_(std::move(label)), total_bytes_(total_bytes) {}

  void Update(int64_t bytes_done) { Update(bytes_done, total_bytes_); }
  // Updates the total too, for work that learns its total as it goes.
  void Update(int64_t bytes_done, int64_t total_bytes);

  // Ends the bar's line, to make room for other output.
  void Close() { bar_.reset(); }

 private:
  std::string label_;
  int64_t total_bytes_;
  bool finished_ = false;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::optional<ProgressBar> bar_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_LATE_PROGRESS_H_
