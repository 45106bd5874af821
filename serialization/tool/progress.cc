#include "baton/serialization/tool/progress.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "baton/base/units.h"

namespace baton::serialization::internal {

void Progress::Show(int64_t done_bytes, int64_t total_bytes) {
  if (Clock::now() < next_) return;
  Erase();
  drawn_ = isatty(STDERR_FILENO) != 0;
  next_ = Clock::now() + std::chrono::milliseconds(drawn_ ? 200 : 10'000);
  const int64_t total = std::max({total_bytes, done_bytes, int64_t{1}});
  std::cerr << absl::StrFormat(
      "%s: %s of %s (%.0f%%)%s", verb_, base::FormatBytes(done_bytes), base::FormatBytes(total),
      100 * static_cast<double>(done_bytes) / static_cast<double>(total), drawn_ ? "" : "\n");
}

void Progress::Erase() {
  if (std::exchange(drawn_, false)) std::cerr << "\r\x1b[K";
}

}  // namespace baton::serialization::internal
