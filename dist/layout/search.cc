// Measuring a model and simulating a pipeline are both slow, and there are hundreds of layouts. So
// this is a best-first search on optimistic estimates. A layout starts with a bound that assumes no
// bubble and no activations. When it is the best in the queue, it is simulated on costs that are
// scaled down from a larger microbatch, which is optimistic too, since smaller microbatches are
// never more efficient. When it is the best again, its own microbatch is measured. The first layout
// to come out with measured costs wins.
//
// Layouts are ordered by the bytes by which they pass the cap, and then by time. So if none fits,
// the same search finds the leanest.
#include "baton/dist/layout/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/units.h"

namespace baton::dist::internal {
namespace {

using checkpoint::LayerCosts;
using partition::LayerProfile;
using partition::Profile;

// What each complication, such as an axis or a stage of ZeRO, must gain to be worth it.
constexpr double kWorthwhile = 0.01;

int64_t DivideUp(int64_t count, int64_t by) { return (count + by - 1) / by; }
int64_t Mebibytes(int64_t bytes) { return DivideUp(bytes, 1 << 20); }

std::vector<Choice> AllGrids(const ModelCosts& model, int ranks) {
  std::vector<Choice> grids;
  for (int pipeline = 1; pipeline <= std::min(ranks, model.layers); ++pipeline) {
    for (int tensor = 1; tensor <= std::min(ranks / pipeline, model.most_tensor_ranks); ++tensor) {
      if (ranks % (pipeline * tensor) != 0) continue;
      grids.push_back({pipeline, ranks / pipeline / tensor, tensor});
    }
  }
  return grids;
}

// 0 if the grid has the counts that are asked for.
double Distance(const Choice& grid, const LayoutRequest& request) {
  const auto apart = [](int count, std::optional<int> asked) {
    return std::abs(std::log(static_cast<double>(count) / asked.value_or(count)));
  };
  return apart(grid.pipeline, request.pipeline) + apart(grid.replicas, request.replicas) +
         apart(grid.tensor, request.tensor);
}

std::string GridFlags(const Choice& grid) {
  return absl::StrCat("--pipeline=", grid.pipeline, " --data_parallel=", grid.replicas,
                      " --tensor_parallel=", grid.tensor);
}

// Sizes that divide a replica's share of the batch evenly, each about half of the one before.
std::vector<int64_t> Microbatches(const LayoutRequest& request, int replicas) {
  if (request.exact_microbatch) return {request.microbatch};
  const int64_t share = DivideUp(request.batch, replicas);
  std::vector<int64_t> sizes = {DivideUp(share, DivideUp(share, request.microbatch))};
  while (sizes.back() > 1) sizes.push_back(DivideUp(share, DivideUp(share, sizes.back() / 2)));
  return sizes;
}

void Scale(int64_t& bytes, double factor) {
  bytes = std::llround(static_cast<double>(bytes) * factor);
}

Profile Scaled(Profile profile, double factor) {
  for (LayerProfile& layer : profile.layers) {
    for (double* seconds : {&layer.forward, &layer.input, &layer.weight}) *seconds *= factor;
    Scale(layer.activation_bytes, factor);
    Scale(layer.output_bytes, factor);
  }
  return profile;
}

// A layer's temporaries are about as large as what it saves, and its input and output have
// gradients.
int64_t WorkspaceBytes(const Profile& profile) {
  int64_t most = 0;
  for (const LayerProfile& layer : profile.layers) {
    most = std::max(most, layer.activation_bytes + 2 * layer.output_bytes);
  }
  return most;
}

class Search {
 public:
  Search(const ModelCosts& model, const Cluster& cluster, const LayoutRequest& request)
      : model_(model), cluster_(cluster), request_(request) {}

  absl::StatusOr<Choice> Run() {
    std::vector<Entry> entries = AllLayouts();
    // The first measurement for each count of tensor ranks is then the largest.
    std::ranges::stable_sort(entries, std::greater(),
                             [](auto& it) { return it.choice.microbatch; });
    for (Entry& entry : entries) ABSL_RETURN_IF_ERROR(Estimate(entry, /*simulate=*/false));
    while (!queue_.empty()) {
      Entry entry = std::move(queue_.extract(queue_.begin()).mapped());
      const Choice& choice = entry.choice;
      if (entry.basis == choice.microbatch) {
        if (choice.stages.fits) return choice;
        return NothingFits(choice);
      }
      if (entry.basis == Nearest(choice)->first.second) ABSL_RETURN_IF_ERROR(Measure(choice));
      ABSL_RETURN_IF_ERROR(Estimate(entry, /*simulate=*/true));
    }
    return refusal_;
  }

 private:
  struct Entry {
    Choice choice;
    int complications = 0;
    // The microbatch whose measurements `choice` was simulated on, or 0 if it was only bounded.
    int64_t basis = 0;
  };

  struct Measurement {
    Profile profile;
    std::optional<std::vector<LayerCosts>> recomputation = {};
  };
  using Measurements = std::map<std::pair<int, int64_t>, Measurement>;

  std::vector<Entry> AllLayouts() const {
    std::vector<Entry> entries;
    for (Choice choice : AllGrids(model_, cluster_.ranks)) {
      if (Distance(choice, request_) > 0) continue;
      int halvings = 0;
      for (const int64_t microbatch : Microbatches(request_, choice.replicas)) {
        choice.microbatch = microbatch;
        const int stages = request_.zero || choice.replicas == 1 ? 1 : kZeroNames.size();
        for (int stage = 0; stage < stages; ++stage) {
          choice.zero = request_.zero.value_or(static_cast<Zero>(stage));
          entries.push_back(
              {choice, halvings + stage + int{choice.pipeline > 1} + int{choice.tensor > 1}});
        }
        ++halvings;
      }
    }
    return entries;
  }

  // The measurement of the smallest microbatch that is at least the choice's, or the end.
  Measurements::iterator Nearest(const Choice& choice) {
    const auto found = measured_.lower_bound({choice.tensor, choice.microbatch});
    return found != measured_.end() && found->first.first == choice.tensor ? found
                                                                           : measured_.end();
  }

  absl::Status Measure(const Choice& choice) {
    ABSL_ASSIGN_OR_RETURN(Profile profile, model_.profile(choice.tensor, choice.microbatch));
    measured_[{choice.tensor, choice.microbatch}] = {std::move(profile)};
    return absl::OkStatus();
  }

  // Puts `entry` into the queue, unless its pipeline is ruled out.
  absl::Status Estimate(Entry& entry, bool simulate) {
    Choice& choice = entry.choice;
    if (Nearest(choice) == measured_.end()) ABSL_RETURN_IF_ERROR(Measure(choice));
    const auto nearest = Nearest(choice);
    const double factor =
        static_cast<double>(choice.microbatch) / static_cast<double>(nearest->first.second);
    const Profile alone = Scaled(nearest->second.profile, factor);
    const Replicas replicas = {choice.replicas, choice.zero,
                               cluster_.LinkWithin(choice.replicas * choice.tensor),
                               cluster_.overlaps, request_.extra_copies};
    const Profile profile = cluster_.WithPipelineLink(AmongReplicas(alone, replicas));
    const int64_t workspace = WorkspaceBytes(alone) + GatheredBytes(alone, replicas);
    const auto room = static_cast<int64_t>(std::min(
                          static_cast<double>(cluster_.memory_cap - cluster_.reserved_bytes) /
                              cluster_.fragmentation,
                          0x1p62)) -
                      workspace;

    choice.stages = {};
    choice.stages.peak_bytes = StateBytes(profile) / choice.pipeline;
    choice.stages.fits = choice.stages.peak_bytes <= room;
    if (simulate) {
      entry.basis = nearest->first.second;
      absl::Status failure;
      auto stages = Simulate(choice, profile, std::max<int64_t>(room, 0), [&] {
        auto costs = RecomputationCosts(*nearest, factor);
        failure = costs.status();
        return costs;
      });
      ABSL_RETURN_IF_ERROR(failure);
      refusal_.Update(stages.status());
      if (!stages.ok()) return absl::OkStatus();
      choice.stages = *std::move(stages);
      choice.stages.fits &= room >= 0;
    }
    choice.seconds =
        std::max(choice.stages.step_seconds, MeanBusySeconds(choice, profile) * cluster_.crowding);
    choice.peak_bytes = cluster_.reserved_bytes +
                        static_cast<int64_t>(std::ceil(
                            static_cast<double>(choice.stages.peak_bytes + workspace + 1) *
                            cluster_.fragmentation));
    queue_.emplace(
        std::tuple(choice.stages.fits ? 0 : choice.peak_bytes,
                   choice.seconds * (1 + kWorthwhile * entry.complications), entry.complications),
        std::move(entry));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<LayerCosts>> RecomputationCosts(Measurements::value_type& measurement,
                                                             double factor) const {
    auto& [key, measured] = measurement;
    if (!measured.recomputation) {
      ABSL_ASSIGN_OR_RETURN(measured.recomputation, model_.recomputation(key.first, key.second));
    }
    std::vector<LayerCosts> costs = *measured.recomputation;
    for (LayerCosts& layer : costs) {
      for (const checkpoint::Mode mode : checkpoint::kModes) {
        layer[mode].seconds *= factor;
        Scale(layer[mode].bytes, factor);
      }
    }
    return costs;
  }

  absl::StatusOr<Stages> Simulate(
      const Choice& choice, const Profile& profile, int64_t room,
      absl::FunctionRef<absl::StatusOr<std::vector<LayerCosts>>()> costs) const {
    partition::PlanOptions options;
    if (request_.constraints) {
      ABSL_ASSIGN_OR_RETURN(options, request_.constraints(choice.pipeline));
    }
    options.ranks = choice.pipeline;
    options.microbatches =
        static_cast<int>(DivideUp(DivideUp(request_.batch, choice.microbatch), choice.replicas));
    options.memory_cap = room;
    const bool scatters = choice.zero >= Zero::kGradients && choice.replicas > 1;
    return PlanStages(profile, WithUsefulSchedules(options, scatters), request_.recomputing, costs);
  }

  static int64_t StateBytes(const Profile& profile) {
    int64_t bytes = 0;
    for (const LayerProfile& layer : profile.layers) bytes += layer.state_bytes;
    for (const partition::Tie& tie : profile.ties) bytes += tie.state_bytes;
    return bytes;
  }

  // How long the average rank works in a step, which no schedule can beat.
  double MeanBusySeconds(const Choice& choice, const Profile& profile) const {
    double pass = choice.stages.added_seconds;
    double update = 0;
    for (const LayerProfile& layer : profile.layers) {
      pass += layer.forward + layer.input + layer.weight;
      update += layer.update;
    }
    for (const partition::Tie& tie : profile.ties) update += tie.update;
    const auto microbatches = static_cast<double>(DivideUp(request_.batch, choice.microbatch));
    return (pass * microbatches / choice.replicas + update) / choice.pipeline;
  }

  absl::Status NothingFits(const Choice& leanest) const {
    const int64_t budget = request_.recomputing.memory_budget;
    const bool over_budget = budget > 0 && leanest.stages.activation_bytes > budget;
    return absl::ResourceExhaustedError(absl::StrCat(
        "no layout on ", cluster_.ranks, cluster_.ranks == 1 ? " rank" : " ranks",
        " fits a memory ", over_budget ? "budget of " : "cap of ",
        base::FormatBytes(over_budget ? budget : cluster_.memory_cap), "; the least that does is ",
        Mebibytes(over_budget ? leanest.stages.activation_bytes : leanest.peak_bytes),
        "MiB on each rank, with ", leanest.Flags()));
  }

  const ModelCosts& model_;
  const Cluster& cluster_;
  const LayoutRequest& request_;
  Measurements measured_;  // By tensor ranks and microbatch.
  std::multimap<std::tuple<int64_t, double, int>, Entry> queue_;
  absl::Status refusal_;  // Why the first pipeline that was ruled out was.
};

}  // namespace

std::string Choice::Recompute() const {
  const auto [least, most] = std::ranges::minmax(stages.modes);
  return least == most ? std::string(checkpoint::ToString(least)) : "auto";
}

std::string Choice::Flags() const {
  std::string flags =
      absl::StrCat(GridFlags(*this), " --shard=", ToString(zero), " --microbatch=", microbatch);
  if (pipeline > 1) absl::StrAppend(&flags, " --schedule=", stages.kind);
  if (stages.chunks > 1) absl::StrAppend(&flags, " --chunks=", stages.chunks);
  absl::StrAppend(&flags, " --recompute=", Recompute());
  if (Recompute() != "auto") return flags;
  return absl::StrCat(flags, " --memory_budget=", Mebibytes(stages.activation_bytes), "MiB");
}

absl::Status CheckGrid(const ModelCosts& model, int ranks, const LayoutRequest& request) {
  const Choice nearest = std::ranges::min(
      AllGrids(model, ranks), {}, [&](const Choice& grid) { return Distance(grid, request); });
  if (Distance(nearest, request) == 0) return absl::OkStatus();
  const auto flag = [](const char* name, std::optional<int> count) {
    return count ? absl::StrCat(" --", name, "=", *count) : "";
  };
  return absl::InvalidArgumentError(
      absl::StrCat("no layout of this model's ", model.layers, " layers on ", ranks,
                   ranks == 1 ? " rank has" : " ranks has", flag("pipeline", request.pipeline),
                   flag("data_parallel", request.replicas), flag("tensor_parallel", request.tensor),
                   "; the nearest that works is ", GridFlags(nearest)));
}

absl::StatusOr<Choice> SearchLayout(const ModelCosts& model, const Cluster& cluster,
                                    const LayoutRequest& request) {
  ABSL_RETURN_IF_ERROR(CheckGrid(model, cluster.ranks, request));
  return Search(model, cluster, request).Run();
}

}  // namespace baton::dist::internal
