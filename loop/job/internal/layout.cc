#include "baton/loop/job/internal/layout.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/checkpoint/layer.h"

namespace baton::loop::internal {
namespace {

using checkpoint::Mode;

constexpr int kFormatVersion = 1;

}  // namespace

std::string Layout::ToJson(const std::string& request) const {
  nlohmann::ordered_json json = {{"format_version", kFormatVersion},
                                 {"request", request},
                                 {"schedule", partition::ToString(kind)},
                                 {"chunks", chunks},
                                 {"predicted_seconds", predicted_seconds}};
  for (const partition::Range& range : partition) json["partition"].push_back(range.size());
  for (const Mode mode : modes) json["recompute"].push_back(checkpoint::ToString(mode));
  return json.dump() + "\n";
}

std::optional<Layout> Layout::FromJson(std::string_view text, const std::string& request,
                                       int layers, int ranks) {
  try {
    const auto json = nlohmann::json::parse(text);
    if (json.at("format_version") != kFormatVersion || json.at("request") != request) return {};
    Layout layout{
        .kind = partition::ParseScheduleKind(json.at("schedule").get<std::string>()).value(),
        .chunks = json.at("chunks"),
        .partition =
            partition::FromSizes(json.at("partition").get<std::vector<int>>(), layers).value(),
        .predicted_seconds = json.at("predicted_seconds")};
    for (const auto& name : json.at("recompute")) {
      for (const Mode mode : checkpoint::kModes) {
        if (name.get<std::string>() == checkpoint::ToString(mode)) layout.modes.push_back(mode);
      }
    }
    const bool sound = std::ssize(layout.modes) == layers &&
                       std::ssize(layout.partition) == int64_t{ranks} * layout.chunks;
    return sound ? std::optional(layout) : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

dist::PipelineOptions Layout::ToPipelineOptions(const module::Layers& layers) const {
  dist::PipelineOptions options;
  options.partition = partition;
  options.schedule = [kind = kind, chunks = chunks](int ranks, int microbatches) {
    return partition::MakeSchedule(kind, ranks, microbatches, chunks);
  };
  options.run_layer = [modes = modes, &layers](int layer, const auto& forward,
                                               module::Values values) {
    return checkpoint::RunLayer(modes[layer], forward, std::move(values), layers.name(layer));
  };
  return options;
}

std::string Layout::Describe(const dist::Mesh& mesh, const module::Layers& layers,
                             const std::vector<int>& stage_ranks) const {
  const int replicas = mesh.data().size();
  std::string text =
      absl::StrFormat("Pipeline of %d, %d %s, schedule %v, on %s", mesh.pipeline().size(), replicas,
                      replicas == 1 ? "replica" : "replicas", kind,
                      c10::DeviceTypeName(mesh.world().device().type()));
  const int peers = mesh.tensor().size();
  if (peers > 1) absl::StrAppend(&text, ", each layer on ", peers, " ranks");
  for (const Mode mode : {Mode::kSelective, Mode::kFull}) {
    if (const auto count = std::ranges::count(modes, mode); count > 0) {
      absl::StrAppend(&text, ", ", checkpoint::ToString(mode), " recomputation of ", count,
                      " layers");
    }
  }
  for (int position = 0; position < mesh.pipeline().size(); ++position) {
    std::vector<std::string> runs;
    for (size_t stage = 0; stage < partition.size(); ++stage) {
      if (stage_ranks[stage] != position) continue;
      const auto [begin, end] = partition[stage];
      runs.push_back(layers.name(begin).empty() ? "the model" : layers.name(begin));
      if (end - begin > 1) absl::StrAppend(&runs.back(), " to ", layers.name(end - 1));
    }
    const int first = mesh.WorldRank(position, 0) - mesh.tensor().rank();
    const int last = first + replicas * peers - 1;
    absl::StrAppend(
        &text, "\n  ",
        first == last ? absl::StrCat("rank ", first) : absl::StrCat("ranks ", first, " to ", last),
        ": ", absl::StrJoin(runs, ", "));
  }
  return text + "\n";
}

}  // namespace baton::loop::internal
