// How a job runs its model, and the "plan.json" that lets a resume run it the same way.
#ifndef BATON_LOOP_JOB_INTERNAL_LAYOUT_H_
#define BATON_LOOP_JOB_INTERNAL_LAYOUT_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "baton/checkpoint/mode.h"
#include "baton/dist/mesh.h"
#include "baton/dist/pipeline/options.h"
#include "baton/module/layers.h"
#include "baton/partition/schedule.h"

namespace baton::loop::internal {

struct Layout {
  // Returns the text of plan.json. `request` is any text that describes all inputs to the choice.
  std::string ToJson(const std::string& request) const;
  // Returns nothing unless `json` is a sound layout of that many layers and ranks, for the same
  // request.
  static std::optional<Layout> FromJson(std::string_view json, const std::string& request,
                                        int layers, int ranks);

  dist::PipelineOptions ToPipelineOptions(const module::Layers& layers) const;

  // Describes which layers each rank holds, for the console.
  std::string Describe(const dist::Mesh& mesh, const module::Layers& layers,
                       const std::vector<int>& stage_ranks) const;

  partition::ScheduleKind kind = partition::ScheduleKind::kOneFOneB;
  int chunks = 1;
  partition::Partition partition;
  std::vector<checkpoint::Mode> modes;  // The recomputation mode of each layer.
  double predicted_seconds = 0;         // A step's time, or 0 if nothing was measured.
  bool saves_in_background = true;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_LAYOUT_H_
