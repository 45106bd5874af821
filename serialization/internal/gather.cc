#include "baton/serialization/internal/gather.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/status/status_macros.h"

namespace baton::serialization::internal {
namespace {

// Reading a gap this short costs less than another system call.
constexpr int64_t kMaxGap = 256;
constexpr int64_t kMaxScratch = int64_t{1} << 20;

char* Pack(const char* from, std::span<const Axis> axes, int64_t run, char* out) {
  if (axes.empty()) return std::copy_n(from, run, out);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    out = Pack(from + i * axes[0].stride, axes.subspan(1), run, out);
  }
  return out;
}

absl::Status GatherRuns(const Source& source, int64_t offset, std::span<const Axis> axes,
                        int64_t run, char* out, int threads, std::string& scratch) {
  if (axes.empty()) return source.Read(offset, std::span(out, run), threads);
  // What one step of the outer axis spans in the source, and fills in the output.
  int64_t row_span = run;
  int64_t row_bytes = run;
  int64_t gap = 0;
  for (size_t i = axes.size() - 1; i > 0; --i) {
    gap = std::max(gap, axes[i].stride - row_span);
    row_span += (axes[i].size - 1) * axes[i].stride;
    row_bytes *= axes[i].size;
  }
  const auto [size, stride] = axes[0];
  gap = std::max(gap, stride - row_span);
  const bool over_gaps = (gap <= kMaxGap || source.sequential()) && row_span <= kMaxScratch;
  const int64_t batch = over_gaps ? 1 + (kMaxScratch - row_span) / std::max<int64_t>(stride, 1) : 1;
  for (int64_t first = 0; first < size; first += batch) {
    const int64_t start = offset + first * stride;
    if (!over_gaps) {
      ABSL_RETURN_IF_ERROR(GatherRuns(source, start, axes.subspan(1), run, out, threads, scratch));
      out += row_bytes;
      continue;
    }
    const int64_t rows = std::min(batch, size - first);
    scratch.resize(row_span + (rows - 1) * stride);
    ABSL_RETURN_IF_ERROR(source.Read(start, scratch));
    for (int64_t i = 0; i < rows; ++i) out = Pack(&scratch[i * stride], axes.subspan(1), run, out);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Gather(const Source& source, int64_t offset, std::span<const Axis> axes,
                    int64_t item_bytes, char* out, int threads) {
  int64_t run = item_bytes;
  while (!axes.empty() && axes.back().stride == run) {
    run *= axes.back().size;
    axes = axes.first(axes.size() - 1);
  }
  std::string scratch;
  return GatherRuns(source, offset, axes, run, out, threads, scratch);
}

}  // namespace baton::serialization::internal
