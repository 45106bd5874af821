// A log of numbers with one JSON object for each step, which a resumed run can carry on.
//
//   absl::StatusOr<JsonLines> log = JsonLines::Open("metrics.jsonl", resumed_step);
//   absl::Status status = log->Write(7, {{"loss", 2.5}, {"tokens", 4096}});
//
//   {"step":7,"loss":2.5,"tokens":4096}
#ifndef BATON_LOOP_JSON_LINES_H_
#define BATON_LOOP_JSON_LINES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace baton::loop {

class JsonLines {
 public:
  // Creates the file, in a folder that must exist. If the file exists too, one atomic replacement
  // keeps its lines with a step of at most `keep_through_step`, and drops later and torn ones.
  static absl::StatusOr<JsonLines> Open(const std::filesystem::path& path,
                                        int64_t keep_through_step = 0);

  JsonLines(JsonLines&& other) noexcept;
  JsonLines& operator=(JsonLines&& other) noexcept;
  ~JsonLines();

  // Appends a line, which readers see at once; a failed call appends nothing. Values read back
  // exactly, and whole ones below 2^63 are written as integers. JSON has no numbers for "NaN",
  // "Infinity" and "-Infinity", so they become those strings. A repeated name, or the name "step",
  // is an error.
  absl::Status Write(int64_t step, absl::Span<const std::pair<std::string, double>> values);

 private:
  JsonLines(std::filesystem::path path, int fd);

  std::filesystem::path path_;
  int fd_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JSON_LINES_H_
