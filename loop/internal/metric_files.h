// Where a tracker's and a job's metrics go: metrics.jsonl, tensorboard/ and the console's text.
#ifndef BATON_LOOP_INTERNAL_METRIC_FILES_H_
#define BATON_LOOP_INTERNAL_METRIC_FILES_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/loop/json_lines.h"
#include "baton/loop/tensorboard.h"

namespace baton::loop::internal {

// The metric files of one folder. A default-constructed `MetricFiles` writes nothing.
class MetricFiles {
 public:
  // Opens the files in `folder`, and drops what they hold for steps after `done`. For a new run,
  // where `done` is 0, it drops everything.
  static absl::StatusOr<MetricFiles> Open(const std::filesystem::path& folder, int64_t done,
                                          bool json_lines = true, bool tensorboard = true);

  bool empty() const { return !lines_ && !board_; }

  // Buffers a value for TensorBoard until the next `Write`.
  void Plot(int64_t step, std::string_view tag, double value);
  void Plot(int64_t step, std::string_view tag, const Histogram& histogram);

  // Appends `line` to metrics.jsonl unless it is empty, and writes what was plotted.
  absl::Status Write(int64_t step, absl::Span<const std::pair<std::string, double>> line);

 private:
  std::optional<JsonLines> lines_;
  std::optional<TensorBoard> board_;
};

// Appends a metric to a console text such as "loss 0.2513  accuracy 0.92".
void AppendMetric(std::string_view name, double value, std::string& text);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_METRIC_FILES_H_
