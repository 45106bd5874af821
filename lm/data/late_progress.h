// A progress bar that appears only once the work has lasted a second.
//
//   LateProgress progress("Tokenizing", bytes);
//   progress.Update(bytes_done);
#ifndef BATON_LM_DATA_LATE_PROGRESS_H_
#define BATON_LM_DATA_LATE_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "baton/loop/progress.h"

namespace baton::lm::internal {

class LateProgress {
 public:
  LateProgress(std::string label, int64_t total_bytes)
      : label_(std::move(label)), total_bytes_(total_bytes) {}

  void Update(int64_t bytes_done);

 private:
  std::string label_;
  int64_t total_bytes_;
  bool finished_ = false;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::optional<loop::ProgressBar> bar_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_LATE_PROGRESS_H_
