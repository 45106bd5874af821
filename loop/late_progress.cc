#include "baton/loop/late_progress.h"

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "baton/base/units.h"

namespace baton::loop::internal {

void LateProgress::Update(int64_t bytes_done, int64_t total_bytes) {
  const int64_t percent = bytes_done >= total_bytes
                              ? 100
                              : static_cast<int64_t>(absl::int128(bytes_done) * 100 / total_bytes);
  // A reader may report the last byte twice: with the last record, and on finding no more.
  if (std::exchange(finished_, percent >= 100)) return;
  if (!bar_) {
    if (finished_ || std::chrono::steady_clock::now() - started_ < std::chrono::seconds(1)) {
      return;
    }
    bar_.emplace(100, percent, ProgressOptions{.label = label_});
  }
  bar_->Update(percent,
               absl::StrCat(base::FormatBytes(bytes_done), " of ", base::FormatBytes(total_bytes)));
}

}  // namespace baton::loop::internal
