// Drawing a simulation: a row for each rank, with time running to the right.
//
//   std::cout << TimelineText(*Simulate(schedule, costs));
#ifndef BATON_PARTITION_TIMELINE_H_
#define BATON_PARTITION_TIMELINE_H_

#include <string>

#include "baton/partition/simulator.h"

namespace baton::partition {

struct TimelineOptions {
  // The most columns for the actions, at least 1.
  int width = 100;
  // Whether to color the passes with ANSI escapes.
  bool color = false;
};

// Draws the timeline as text. Each action is its pass's letter, then its microbatch if there is
// room. Odd chunks are in lower case, and idle time is dots. Where actions are narrower than a
// column, one stands for them all.
std::string TimelineText(const Simulation& simulation, const TimelineOptions& options = {});

// Draws the timeline as a standalone SVG image.
std::string TimelineSvg(const Simulation& simulation);

// Returns the timeline as Trace Event JSON, which Perfetto opens. The default scale is for times in
// seconds.
std::string TimelineTrace(const Simulation& simulation, double microseconds_per_unit = 1e6);

}  // namespace baton::partition

#endif  // BATON_PARTITION_TIMELINE_H_
