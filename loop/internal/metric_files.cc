#include "baton/loop/internal/metric_files.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace baton::loop::internal {

absl::StatusOr<MetricFiles> MetricFiles::Open(const std::filesystem::path& folder, int64_t done,
                                              bool json_lines, bool tensorboard) {
  // A new run keeps nothing, not even what an earlier one wrote at step 0.
  const int64_t last_kept = done > 0 ? done : -1;
  MetricFiles files;
  if (json_lines) {
    ABSL_ASSIGN_OR_RETURN(files.lines_, JsonLines::Open(folder / "metrics.jsonl", last_kept));
  }
  if (tensorboard) {
    ABSL_ASSIGN_OR_RETURN(files.board_, TensorBoard::Open(folder / "tensorboard", last_kept + 1));
  }
  return files;
}

void MetricFiles::Plot(int64_t step, std::string_view tag, double value) {
  if (board_) board_->AddScalar(step, tag, value);
}

void MetricFiles::Plot(int64_t step, std::string_view tag, const Histogram& histogram) {
  if (board_) board_->AddHistogram(step, tag, histogram);
}

absl::Status MetricFiles::Write(int64_t step,
                                absl::Span<const std::pair<std::string, double>> line) {
  absl::Status status;
  if (lines_ && !line.empty()) status = lines_->Write(step, line);
  if (board_) status.Update(board_->Flush());
  return status;
}

void AppendMetric(std::string_view name, double value, std::string& text) {
  absl::StrAppendFormat(&text, "%s%s %.4g", text.empty() ? "" : "  ", name, value);
}

}  // namespace baton::loop::internal
