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
  // Receives metrics.jsonl, tensorboard/ and options.json. Default: no files.
  std::filesystem::path folder;
  // The global step so far. What the folder holds for later steps is dropped.
  int64_t step = 0;
  bool console = true;
  bool json_lines = true;
  bool tensorboard = true;
  int64_t histogram_buckets = 64;
  ProgressOptions progress;
};

using Settings =
    std::vector<std::pair<std::string, std::variant<bool, int64_t, double, std::string>>>;

// Keeps the global step too. Only `Write` waits for a device. Not thread-safe.
class Tracker {
 public:
  // A folder that another tracker is writing to is an already-exists error.
  static absl::StatusOr<std::unique_ptr<Tracker>> Create(const TrackerOptions& options = {});

  // Writes what is left, and ignores errors.
  ~Tracker();

  int64_t step() const { return step_; }
  void Advance(int64_t steps) { step_ += steps; }

  // The next `Write` gives the weighted mean of what was added under `name`. A tensor must have one
  // element, or this throws.
  void Add(std::string_view name, double value, double weight = 1);
  void Add(std::string_view name, const at::Tensor& value, double weight = 1);

  // Counts the finite elements now, so `values` may change afterwards. Replaces the histogram of
  // that name at this step. An undefined or empty tensor is left out.
  void AddHistogram(std::string_view name, const at::Tensor& values);

  // Writes what was added since the last call, if anything, at the current step. The console shows
  // the scalars beside the innermost progress bar, or without one on a line of their own.
  absl::Status Write();

  // Leaves the scalars beside the progress bar standing on a line above it.
  void NewLine();

  // Puts `settings` under `name` into options.json, and keeps the other names there.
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

// Until it is destroyed, the tracker's names begin with "`name`/". Namespaces nest.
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

// Adds the host's time from its creation to its end as the scalar "`name`/seconds". With a `total`
// above 0, it shows a progress bar. Sections nest.
class Section {
 public:
  Section(Tracker& tracker, std::string_view name, int64_t total = 0);

  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;
  ~Section();

  void Progress(int64_t done);

  // Ends the section now, with a `Write` that includes its time.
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
