#include "baton/partition/timeline.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace baton::partition {
namespace {

struct Look {
  char letter;
  int ansi;
  std::string_view fill;
};

constexpr std::array<Look, 4> kLooks = {
    {{'F', 34, "#2f6fbd"}, {'B', 32, "#2e7d4f"}, {'I', 36, "#17808a"}, {'W', 33, "#a8650f"}}};

const Look& LookOf(const Action& action) { return kLooks.at(static_cast<size_t>(action.pass)); }

// The stages that hold an odd place among a rank's own.
std::set<int> OddChunks(const std::vector<Event>& events) {
  std::set<int> stages;
  for (const Event& event : events) stages.insert(event.action.stage);
  std::set<int> odd;
  int chunk = 0;
  for (const int stage : stages) {
    if (chunk++ % 2 == 1) odd.insert(stage);
  }
  return odd;
}

// Where `time` falls on an axis that is `length` long.
double Position(const Simulation& simulation, double time, double length) {
  return simulation.makespan > 0 ? std::clamp(time / simulation.makespan, 0.0, 1.0) * length : 0;
}

// Returns the timeline's width in columns. It is the most within `width` that gives the shortest
// action a whole number of columns, up to 4, so that equal actions look equal.
double Columns(const Simulation& simulation, int width) {
  double shortest = simulation.makespan;
  for (const std::vector<Event>& events : simulation.events) {
    for (const Event& event : events) {
      if (event.end > event.start) shortest = std::min(shortest, event.end - event.start);
    }
  }
  if (shortest <= 0) return 0;
  const double count = simulation.makespan / shortest;
  return count > width ? width : count * std::min(4.0, std::floor(width / count));
}

}  // namespace

std::string TimelineText(const Simulation& simulation, const TimelineOptions& options) {
  const double columns = Columns(simulation, std::max(options.width, 1));
  const auto column = [&](double time) {
    return static_cast<size_t>(std::lround(Position(simulation, time, columns)));
  };
  const int digits = static_cast<int>(absl::StrCat(std::ssize(simulation.events) - 1).size());
  std::string text;
  for (size_t rank = 0; rank < simulation.events.size(); ++rank) {
    absl::StrAppendFormat(&text, "rank %*d |", digits, rank);
    const std::set<int> odd = OddChunks(simulation.events[rank]);
    size_t drawn = 0;
    for (const Event& event : simulation.events[rank]) {
      const size_t begin = std::max(drawn, column(event.start));
      const size_t end = column(event.end);
      if (end <= begin) continue;
      text.append(begin - drawn, '.');
      drawn = end;
      const Look& look = LookOf(event.action);
      std::string label(
          1, odd.contains(event.action.stage) ? absl::ascii_tolower(look.letter) : look.letter);
      const std::string number = absl::StrCat(event.action.microbatch);
      if (number.size() < end - begin) label += number;
      label.resize(end - begin, ' ');
      text += options.color ? absl::StrCat("\x1b[7;", look.ansi, "m", label, "\x1b[0m") : label;
    }
    text.append(column(simulation.makespan) - drawn, '.');
    text += "|\n";
  }
  return text;
}

std::string TimelineSvg(const Simulation& simulation) {
  constexpr int kLeft = 64;
  constexpr int kWidth = 1200;
  constexpr int kRow = 26;
  const int ranks = static_cast<int>(simulation.events.size());
  std::string svg =
      absl::StrFormat(R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" )"
                      R"(font-family="sans-serif" font-size="11">)"
                      R"(<rect width="100%%" height="100%%" fill="white"/>)"
                      "\n",
                      kLeft + kWidth + 8, kRow * (ranks + 1) + 8);
  for (int rank = 0; rank < ranks; ++rank) {
    const int y = 4 + kRow * rank;
    absl::StrAppendFormat(&svg, "<text x=\"4\" y=\"%d\">rank %d</text>\n", y + 16, rank);
    const std::set<int> odd = OddChunks(simulation.events[rank]);
    for (const auto& [action, start, end] : simulation.events[rank]) {
      const double x = kLeft + Position(simulation, start, kWidth);
      const double width = Position(simulation, end - start, kWidth);
      absl::StrAppendFormat(
          &svg,
          R"(<rect x="%.2f" y="%d" width="%.2f" height="%d" fill="%s" opacity="%g">)"
          "<title>%v: %g to %g</title></rect>\n",
          x, y, width - std::min(1.0, width / 8), kRow - 2, LookOf(action).fill,
          odd.contains(action.stage) ? 0.7 : 1.0, action, start, end);
      const std::string label = absl::StrFormat("%c%d", LookOf(action).letter, action.microbatch);
      if (width < 7.0 * static_cast<double>(label.size())) continue;
      absl::StrAppendFormat(
          &svg, "<text x=\"%.2f\" y=\"%d\" fill=\"white\" text-anchor=\"middle\">%s</text>\n",
          x + width / 2, y + 16, label);
    }
  }
  absl::StrAppendFormat(
      &svg, "<text x=\"%d\" y=\"%d\">Simulated: makespan %g, bubble %.1f%%</text>\n</svg>\n", kLeft,
      kRow * ranks + 20, simulation.makespan, 100 * simulation.bubble);
  return svg;
}

std::string TimelineTrace(const Simulation& simulation, double microseconds_per_unit) {
  std::vector<std::string> entries;
  for (size_t rank = 0; rank < simulation.events.size(); ++rank) {
    entries.push_back(absl::StrFormat(
        R"({"ph":"M","name":"thread_name","pid":1,"tid":%d,"args":{"name":"rank %d"}})", rank + 1,
        rank));
    for (const Event& event : simulation.events[rank]) {
      // Whole nanoseconds, as a viewer drops slices that rounding makes overlap.
      const double start = std::round(event.start * microseconds_per_unit * 1e3) / 1e3;
      const double end = std::round(event.end * microseconds_per_unit * 1e3) / 1e3;
      entries.push_back(
          absl::StrFormat(R"({"ph":"X","name":"%v","pid":1,"tid":%d,"ts":%.3f,"dur":%.3f})",
                          event.action, rank + 1, start, end - start));
    }
  }
  return absl::StrCat("{\"traceEvents\":[\n", absl::StrJoin(entries, ",\n"), "\n]}\n");
}

}  // namespace baton::partition
