#include "baton/loop/tracker.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/base/file_lock.h"
#include "baton/base/files.h"
#include "baton/loop/internal/device_histogram.h"
#include "baton/loop/internal/metric_files.h"
#include "baton/loop/tensorboard.h"
#include "baton/module/internal/sums.h"
#include "nlohmann/json.hpp"

namespace baton::loop {
namespace {

constexpr std::string_view kSeconds = "/seconds";

// JSON Lines has no room for buckets, so it gets summary statistics.
void Summarize(const std::string& name, const Histogram& histogram, int64_t elements,
               std::map<std::string, double>& values) {
  const double count = std::accumulate(histogram.counts.begin(), histogram.counts.end(), 0.0);
  values[name + ":not_finite"] = static_cast<double>(elements) - count;
  if (count == 0) return;
  const double mean = histogram.sum / count;
  values[name + ":mean"] = mean;
  values[name + ":std"] = std::sqrt(std::max(histogram.sum_squares / count - mean * mean, 0.0));
  values[name + ":min"] = histogram.min;
  values[name + ":max"] = histogram.max;
}

// A `Job` keeps its logs under the same names. A tracker may go on from the last checkpoint of a
// job that has ended.
absl::Status CheckSparesAJob(const TrackerOptions& options) {
  std::error_code absent;
  const std::filesystem::path job_lock = options.folder / ".lock";
  const bool has_lock = exists(job_lock, absent);
  // A copy of a job's folder may have left out the hidden file.
  if ((!options.json_lines && !options.tensorboard) ||
      !is_directory(options.folder / "checkpoints", absent) ||
      (!has_lock && !exists(options.folder / "plan.json", absent))) {
    return absl::OkStatus();
  }
  const bool running =
      has_lock && absl::IsAlreadyExists(base::FileLock::Acquire(job_lock, /*wait=*/false).status());
  int64_t last = 1;
  for (const auto& entry :
       std::filesystem::directory_iterator(options.folder / "checkpoints", absent)) {
    int64_t step = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(entry.path().filename().string(), "step-"), &step)) {
      last = std::max(last, step);
    }
  }
  if (!running && options.step >= last) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(options.folder.string(), " is a job's folder, and the tracker would erase its ",
                   "metrics; use another folder, such as one inside it"));
}

}  // namespace

struct Tracker::State {
  std::optional<base::FileLock> lock;
  internal::MetricFiles files;
  absl::flat_hash_map<std::string, module::internal::WeightedSum> scalars;
  std::map<std::pair<int64_t, std::string>, internal::DeviceHistogram> histograms;
  std::vector<Section*> bars;  // The sections that show a progress bar, outermost first.
  std::string full_name;       // Reused, so that adding a scalar allocates nothing.
};

absl::StatusOr<std::unique_ptr<Tracker>> Tracker::Create(const TrackerOptions& options) {
  if (options.histogram_buckets < 1 || options.histogram_buckets > 1 << 20) {
    return absl::InvalidArgumentError("histogram_buckets must be from 1 to 1,048,576");
  }
  if (options.step < 0) return absl::InvalidArgumentError("the step must not be negative");
  auto tracker = absl::WrapUnique(new Tracker(options));
  if (options.folder.empty()) return tracker;

  State& state = *tracker->state_;
  ABSL_RETURN_IF_ERROR(base::CreateFolders(options.folder));
  auto lock = base::FileLock::Acquire(options.folder / ".tracker.lock", /*wait=*/false);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError(absl::StrCat(
        "another run is writing to ", options.folder.string(), "; stop it, or use another folder"));
  }
  ABSL_RETURN_IF_ERROR(lock.status());
  state.lock.emplace(*std::move(lock));
  ABSL_RETURN_IF_ERROR(CheckSparesAJob(options));
  ABSL_ASSIGN_OR_RETURN(
      state.files, internal::MetricFiles::Open(options.folder, options.step, options.json_lines,
                                               options.tensorboard));
  return tracker;
}

Tracker::Tracker(TrackerOptions options)
    : options_(std::move(options)), step_(options_.step), state_(std::make_unique<State>()) {}

Tracker::~Tracker() { Write().IgnoreError(); }

const std::string& Tracker::FullName(std::string_view name) {
  return state_->full_name.assign(prefix_).append(name);
}

void Tracker::Add(std::string_view name, double value, double weight) {
  state_->scalars[FullName(name)].Add(value, weight);
}

void Tracker::Add(std::string_view name, const at::Tensor& value, double weight) {
  state_->scalars[FullName(name)].Add(value, weight);
}

void Tracker::AddHistogram(std::string_view name, const at::Tensor& values) {
  if (!values.defined() || values.numel() == 0 || state_->files.empty()) return;
  state_->histograms.insert_or_assign(
      {step_, FullName(name)}, internal::DeviceHistogram(values, options_.histogram_buckets));
}

absl::Status Tracker::Write() {
  absl::Status status = base::Catching([&] { return WritePending(); });
  state_->scalars.clear();
  state_->histograms.clear();
  return base::Within(absl::StrCat("the metrics of step ", step_), status);
}

absl::Status Tracker::WritePending() {
  State& state = *state_;
  std::map<std::string, double> values;
  std::vector<module::internal::Sum*> totals;
  totals.reserve(state.scalars.size());
  for (auto& [name, sum] : state.scalars) totals.push_back(&sum.total);
  module::internal::Sum::Fetch(totals);
  for (auto& [name, sum] : state.scalars) {
    if (const std::optional<double> mean = sum.Mean()) values[name] = *mean;
  }
  std::string text;
  for (const auto& [name, value] : values) {
    state.files.Plot(step_, name, value);
    // A progress bar shows its own time.
    if (!options_.console || (!state.bars.empty() && name.ends_with(kSeconds))) continue;
    internal::AppendMetric(name, value, text);
  }
  if (!text.empty()) Show(std::move(text));

  for (const auto& [key, pending] : state.histograms) {
    const auto& [step, name] = key;
    const Histogram histogram = pending.Read();
    Summarize(name, histogram, pending.elements(), values);
    if (!histogram.counts.empty()) state.files.Plot(step, name, histogram);
  }
  return state.files.Write(
      step_, std::vector<std::pair<std::string, double>>(values.begin(), values.end()));
}

void Tracker::Show(std::string text) {
  if (state_->bars.empty()) {
    PrintLine(absl::StrCat("step ", step_, "  ", text), options_.progress.fd);
    return;
  }
  Section& section = *state_->bars.back();
  section.text_ = std::move(text);
  section.changed_ = false;
  section.bar_->Update(section.done_, section.text_);
}

void Tracker::NewLine() {
  if (state_->bars.empty()) return;
  Section& section = *state_->bars.back();
  section.bar_->Print(absl::StrCat("step ", step_, "  ", section.text_));
}

absl::Status Tracker::Record(std::string_view name, const Settings& settings) {
  if (options_.folder.empty()) return absl::OkStatus();
  using Json = nlohmann::json;
  const std::filesystem::path path = options_.folder / "options.json";
  Json all = Json::parse(base::ReadFile(path).value_or(""), nullptr, /*allow_exceptions=*/false);
  if (!all.is_object()) all = Json::object();
  Json& own = all[std::string(name)] = Json::object();
  for (const auto& [key, value] : settings) {
    own[key] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  return base::WriteFile(path, all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Namespace::Namespace(Tracker& tracker, std::string_view name)
    : tracker_(tracker), earlier_size_(tracker.prefix_.size()) {
  tracker_.prefix_.append(name).push_back('/');
}

Namespace::~Namespace() { tracker_.prefix_.resize(earlier_size_); }

Section::Section(Tracker& tracker, std::string_view name, int64_t total)
    : tracker_(tracker),
      name_(absl::StrCat(tracker.prefix_, name, kSeconds)),
      started_(tracker.options_.progress.now()),
      drawn_(started_) {
  if (total <= 0 || !tracker_.options_.console) return;
  ProgressOptions options = tracker_.options_.progress;
  options.label = name;
  bar_.emplace(total, 0, std::move(options));
  tracker_.state_->bars.push_back(this);
}

Section::~Section() {
  AddTime();
  CloseBar();
}

void Section::Progress(int64_t done) {
  if (!bar_) return;
  done_ = done;
  const ProgressOptions& options = tracker_.options_.progress;
  const auto now = options.now();
  changed_ = now - drawn_ < options.redraw_interval;
  if (changed_) return;
  drawn_ = now;
  bar_->Update(done_, text_);
}

absl::Status Section::Finish() {
  AddTime();
  absl::Status status = tracker_.Write();
  CloseBar();
  return status;
}

void Section::AddTime() {
  if (std::exchange(timed_, true)) return;
  const std::chrono::duration<double> time = tracker_.options_.progress.now() - started_;
  tracker_.state_->scalars[name_].Add(time.count(), 1);
}

void Section::CloseBar() {
  if (!bar_) return;
  if (changed_) bar_->Update(done_, text_);
  bar_.reset();
  std::erase(tracker_.state_->bars, this);
}

}  // namespace baton::loop
