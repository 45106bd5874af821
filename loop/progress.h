// A progress bar on a terminal, and occasional plain lines anywhere else.
//
//   ProgressBar bar(steps);
//   for (int64_t step = 1; step <= steps; ++step) {
//     bar.Update(step, absl::StrCat("loss ", Train()));
//   }
//
//   120/400 [======>             ] loss 2.31  0:42 left
#ifndef BATON_LOOP_PROGRESS_H_
#define BATON_LOOP_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace baton::loop {

struct ProgressOptions {
  // The file descriptor to write to. Default: stderr.
  int fd = 2;
  // The minimum time between redraws on a terminal. Default: 0.1 s.
  std::chrono::milliseconds redraw_interval{100};
  // The minimum time between plain lines, except for the first and last. Default: 5 s.
  std::chrono::milliseconds line_interval{5000};
  // Returns the current time. Default: the steady clock.
  std::function<std::chrono::steady_clock::time_point()> now = std::chrono::steady_clock::now;
  // The text before the count. Default: nothing on a terminal, and "step" elsewhere.
  std::string label;
};

// Shows the progress through `total` steps, with an estimate of the time left. Not thread-safe.
// Control characters in the caller's text are shown as spaces, and write errors are ignored.
class ProgressBar {
 public:
  // `done` is where a resumed run starts; those steps do not count towards its speed.
  explicit ProgressBar(int64_t total, int64_t done = 0, ProgressOptions options = {});

  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Leaves the last update standing on a line of its own.
  ~ProgressBar();

  // Records that `done` steps are complete, with `text` to show beside the bar. The display is
  // refreshed no more often than the options allow.
  void Update(int64_t done, std::string_view text);

  // Writes a lasting line above the bar. `line` may hold newlines and tabs.
  void Print(std::string_view line);

 private:
  using Time = std::chrono::steady_clock::time_point;

  std::string Timing() const;
  std::string TerminalLine() const;
  void Show();
  void Emit(std::string_view bytes) const;

  const ProgressOptions options_;
  const bool terminal_;
  const int64_t total_;
  const int64_t first_;
  const Time started_;
  int64_t done_;
  std::string text_;
  Time updated_;
  std::optional<Time> shown_;
  bool pending_ = false;  // The last update is not shown yet.
};

// Writes `line` and a newline to `fd`, for use when no bar is showing. Control characters are shown
// as spaces, and write errors are ignored.
void PrintLine(std::string_view line, int fd = 2);

}  // namespace baton::loop

#endif  // BATON_LOOP_PROGRESS_H_
