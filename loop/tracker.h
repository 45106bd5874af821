// Collects scalars and histograms, and writes them to the console, JSON Lines and TensorBoard.
//
//   absl::StatusOr<std::unique_ptr<Tracker>> tracker = Tracker::Create({.folder = "runs/a"});
//   {
//     const Namespace train(**tracker, "train");
//     (*tracker)->Add("loss", loss);  // Becomes "train/loss".
//   }
//   absl::Status status = (*tracker)->Write();
#ifndef BATON_LOOP_TRACKER_H_
#define BATON_LOOP_TRACKER_H_

#include <ATen/core/Tensor.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/loop/progress.h"

namespace baton::loop {

struct TrackerOptions {
  // The folder for metrics.jsonl, tensorboard/ and options.json. Default: no files.
  std::filesystem::path folder;
  // The global step so far. What the folder holds for later steps is dropped.
  int64_t step = 0;
  // Which outputs to write.
  bool console = true;
  bool json_lines = true;
  bool tensorboard = true;
  // The number of buckets in a histogram, from 1 to 2^20.
  int64_t histogram_buckets = 64;
  ProgressOptions progress;
};

// Named values for `Tracker::Record`.
using Settings =
    std::vector<std::pair<std::string, std::variant<bool, int64_t, double, std::string>>>;

// Accumulates metrics between writes, and keeps the global step. Only `Write` waits for a device.
// Not thread-safe.
class Tracker {
 public:
  // Creates and locks the folder, if there is one, and opens the metric files in it.
  //
  // Errors: invalid argument for a negative `step` or a bad `histogram_buckets`; already exists if
  // another tracker is writing to the folder, or if it is a `Job`'s folder whose metrics the
  // tracker would erase; those of the file system.
  static absl::StatusOr<std::unique_ptr<Tracker>> Create(const TrackerOptions& options = {});

  // Writes the pending metrics, and ignores errors.
  ~Tracker();

  // The global step, under which metrics are written.
  int64_t step() const { return step_; }
  void Advance(int64_t steps) { step_ += steps; }

  // Adds a value to the scalar `name`. The next `Write` reports the weighted mean of the values
  // added. Throws unless a tensor has one element.
  void Add(std::string_view name, double value, double weight = 1);
  void Add(std::string_view name, const at::Tensor& value, double weight = 1);

  // Adds a histogram of the finite elements of `values`, in place of any of that name at this step.
  // The elements are counted now, so `values` may change afterwards. Does nothing if the tensor is
  // undefined or empty, or if the tracker writes no files.
  void AddHistogram(std::string_view name, const at::Tensor& values);

  // Writes what was added since the last call, if anything, at the current step. The console shows
  // the scalars beside the innermost progress bar, or without one on a line of their own.
  // Returns the error of a failed write. The pending metrics are cleared either way.
  absl::Status Write();

  // Copies the scalars that are beside the progress bar to a lasting line above it.
  void NewLine();

  // Writes `settings` under `name` in options.json, and keeps the file's other entries. Does
  // nothing without a folder. Returns the error of a failed write.
  absl::Status Record(std::string_view name, const Settings& settings);

 private:
  friend class Namespace;
  friend class Section;
  struct State;

  explicit Tracker(TrackerOptions options);

  const std::string& FullName(std::string_view name);
  absl::Status WritePending();
  void Show(std::string text);

  const TrackerOptions options_;
  int64_t step_;
  std::string prefix_;
  const std::unique_ptr<State> state_;
};

// Prefixes "`name`/" to the names added to the tracker, until it is destroyed. Namespaces nest.
class Namespace {
 public:
  Namespace(Tracker& tracker, std::string_view name);

  Namespace(const Namespace&) = delete;
  Namespace& operator=(const Namespace&) = delete;
  ~Namespace();

 private:
  Tracker& tracker_;
  const size_t earlier_size_;
};

// Times a scope on the host, and adds the time as the scalar "`name`/seconds". With a `total` above
// 0, it also shows a progress bar. Sections nest.
class Section {
 public:
  Section(Tracker& tracker, std::string_view name, int64_t total = 0);

  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;
  ~Section();

  // Moves the progress bar, if there is one, to `done` out of `total`.
  void Progress(int64_t done);

  // Ends the section now, and returns the status of a `Tracker::Write` that includes its time.
  absl::Status Finish();

 private:
  friend class Tracker;

  void AddTime();
  void CloseBar();

  Tracker& tracker_;
  const std::string name_;
  const std::chrono::steady_clock::time_point started_;
  std::chrono::steady_clock::time_point drawn_;
  bool timed_ = false;
  std::optional<ProgressBar> bar_;
  int64_t done_ = 0;
  std::string text_;
  bool changed_ = false;  // The bar has not seen `done_` yet.
};

}  // namespace baton::loop

#endif  // BATON_LOOP_TRACKER_H_
