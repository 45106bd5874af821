#include "baton/loop/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/files.h"
#include "baton/base/text.h"

namespace baton::loop {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool CanRedraw(int fd) {
  const char* kind = std::getenv("TERM");
  return isatty(fd) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int Columns(int fd) {
  winsize size{};
  return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// `text` with a space for each malformed byte, and each control character not in `allowed`.
std::string Printable(std::string_view text, std::string_view allowed = "") {
  std::string result;
  while (!text.empty()) {
    const base::internal::Character first = base::internal::FirstCharacter(text);
    const size_t size = std::max<size_t>(first.size, 1);
    const bool shown = !first.is_control() || absl::StrContains(allowed, text[0]);
    result += shown ? text.substr(0, size) : " ";
    text.remove_prefix(size);
  }
  return result;
}

// The start of `text` that fits in `columns`. No UTF-8 character takes more columns than bytes.
std::string_view Cut(std::string_view text, int64_t columns) {
  const std::string_view start = text.substr(0, std::max<int64_t>(columns, 0));
  return start.substr(0, base::internal::WellFormedPrefix(start));
}

// "0:42", "1:02:03".
std::string FormatSeconds(double seconds) {
  const int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar(int64_t total, int64_t done, ProgressOptions options)
    : options_(std::move(options)),
      terminal_(CanRedraw(options_.fd)),
      total_(total),
      first_(done),
      started_(options_.now()),
      done_(done),
      updated_(started_) {
  if (terminal_) Emit(TerminalLine());
}

ProgressBar::~ProgressBar() {
  if (pending_) Show();
  if (terminal_) Emit("\n");
}

void ProgressBar::Update(int64_t done, std::string_view text) {
  const bool finishing = done >= total_ && done_ < total_;
  done_ = done;
  text_ = Printable(text);
  updated_ = options_.now();
  pending_ = true;
  const auto interval = terminal_ ? options_.redraw_interval : options_.line_interval;
  if (finishing || !shown_ || updated_ - *shown_ >= interval) Show();
}

void ProgressBar::Print(std::string_view line) {
  const std::string text = Printable(line, "\n\t") + "\n";
  Emit(terminal_ ? absl::StrCat(kEraseLine, text, TerminalLine()) : text);
}

std::string ProgressBar::Timing() const {
  if (done_ <= first_) return "";
  const double elapsed = std::chrono::duration<double>(updated_ - started_).count();
  if (done_ >= total_) return absl::StrCat("  took ", FormatSeconds(elapsed));
  const double per_step = elapsed / static_cast<double>(done_ - first_);
  return absl::StrCat("  ", FormatSeconds(per_step * static_cast<double>(total_ - done_)), " left");
}

std::string ProgressBar::TerminalLine() const {
  // Some terminals wrap once the last column is written, and a wrapped line cannot be erased.
  const int columns = Columns(options_.fd) - 1;
  const std::string total = absl::StrCat(total_);
  std::string line = absl::StrFormat("%*d/%s ", static_cast<int>(total.size()), done_, total);
  if (!options_.label.empty()) line = absl::StrCat(Printable(options_.label), " ", line);
  const std::string timing = Timing();
  const int64_t room = columns - std::ssize(line) - std::ssize(timing);
  // On a narrow terminal the bar gives way first, and then the text.
  if (const int64_t cells = std::min<int64_t>(room - std::ssize(text_) - 3, 20); cells >= 5) {
    const double part = total_ > 0 ? static_cast<double>(done_) / static_cast<double>(total_) : 1;
    std::string bar(static_cast<size_t>(std::clamp(part, 0.0, 1.0) * static_cast<double>(cells)),
                    '=');
    bar += '>';
    bar.resize(cells, ' ');
    absl::StrAppend(&line, "[", bar, "] ");
  }
  absl::StrAppend(&line, Cut(text_, room), timing);
  return absl::StrCat(kEraseLine, Cut(line, columns));
}

void ProgressBar::Show() {
  const std::string label = options_.label.empty() ? "step" : Printable(options_.label);
  Emit(terminal_ ? TerminalLine()
                 : absl::StrCat(label, " ", done_, "/", total_, "  ", text_, Timing(), "\n"));
  shown_ = updated_;
  pending_ = false;
}

void ProgressBar::Emit(std::string_view bytes) const {
  base::WriteAll(options_.fd, bytes, "the progress bar").IgnoreError();
}

void PrintLine(std::string_view line, int fd) {
  base::WriteAll(fd, Printable(line) + "\n", "the console").IgnoreError();
}

}  // namespace baton::loop
