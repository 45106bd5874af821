#include "baton/lm/data/late_progress.h"

#include "absl/strings/str_cat.h"
#include "baton/base/units.h"

namespace baton::lm::internal {

void LateProgress::Update(int64_t bytes_done) {
  const int64_t percent = total_bytes_ > 0 ? 100 * bytes_done / total_bytes_ : 100;
  // A reader may report the last byte twice: with the last record, and on finding no more.
  if (std::exchange(finished_, percent >= 100)) return;
  if (!bar_) {
    if (finished_ || std::chrono::steady_clock::now() - started_ < std::chrono::seconds(1)) {
      return;
    }
    bar_.emplace(100, percent, loop::ProgressOptions{.label = label_});
  }
  bar_->Update(percent, absl::StrCat(base::FormatBytes(bytes_done), " of ",
                                     base::FormatBytes(total_bytes_)));
}

}  // namespace baton::lm::internal
