// The search. Measuring a model and simulating a pipeline are both slow, and there are hundreds of
// layouts. So this is a best-first search on optimistic estimates, which are refined only for the
// layout at the head of the queue:
//
//   1. A layout starts with a bound that assumes no bubble and no activations.
//   2. When it reaches the head, it is simulated on costs scaled down from a larger microbatch.
//      That is optimistic too, since smaller microbatches are never more efficient.
//   3. When it reaches the head again, its own microbatch is measured, and it is simulated anew.
//
// The first layout to reach the head with measured costs wins. Layouts that fit come first, in
// order of time, and the others follow in order of peak memory. So if none fits, the same search
// finds the leanest.
//
// The memory model. A rank's tensors take the most of three phases:
//
//   training   State (parameters, gradients and Adam's moments, divided as zero.h says) and the
//              activations in flight (stages.h), plus `PassBytes` and `MessageBytes`.
//   building   The layers built so far, plus one more that is made whole: `BuildingBytes`.
//   measuring  One layer, built and timed alone: `TimingBytes`.
//
// Those functions are in transients.h. The predicted peak is that figure times the cluster's
// `fragmentation`, plus its `reserved_bytes`. Since measuring can itself pass the cap, the smallest
// case is measured first, and what the others would take is estimated from it.
#include "baton/dist/layout/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/units.h"
#include "baton/dist/layout/transients.h"

namespace baton::dist::internal {
namespace {

using checkpoint::LayerCosts;
using partition::LayerProfile;
using partition::Profile;

// The fraction of a step's time that each complication, such as an axis or a stage of ZeRO, must
// save to be chosen.
constexpr double kWorthwhile = 0.01;

int64_t DivideUp(int64_t count, int64_t by) { return (count + by - 1) / by; }
double Ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }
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

// How far `grid` is from the numbers of ranks that `request` fixes, or 0 if it has them.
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
  bytes = std::llround(std::min(static_cast<double>(bytes) * factor, 0x1p60));
}

Profile Scaled(Profile profile, double factor) {
  for (LayerProfile& layer : profile.layers) {
    for (double* seconds : {&layer.forward, &layer.input, &layer.weight}) *seconds *= factor;
    Scale(layer.activation_bytes, factor);
    Scale(layer.output_bytes, factor);
    Scale(layer.deferred_bytes, factor);
    Scale(layer.workspace_bytes, factor);
  }
  return profile;
}

// Overestimates the model's sizes when it is split over `fewer` times fewer tensor ranks.
Profile Unsplit(Profile profile, double fewer) {
  const auto widen = [&](auto& holder) {
    Scale(holder.parameter_bytes, fewer);
    Scale(holder.state_bytes, fewer);
  };
  std::ranges::for_each(profile.layers, widen);
  std::ranges::for_each(profile.ties, widen);
  return Scaled(std::move(profile), fewer);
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
    smallest_ = {.tensor = 1, .microbatch = entries.back().choice.microbatch};
    for (const Entry& it : entries) smallest_.tensor = std::max(smallest_.tensor, it.choice.tensor);
    ABSL_RETURN_IF_ERROR(Measure(smallest_));
    for (const Entry& entry : entries) ABSL_RETURN_IF_ERROR(Estimate(entry, /*simulate=*/false));
    while (!queue_.empty()) {
      Entry entry = std::move(queue_.extract(queue_.begin()).mapped());
      const Choice& choice = entry.choice;
      if (entry.basis == choice.microbatch) {
        if (choice.stages.fits) return choice;
        return NothingFits(choice);
      }
      if (entry.basis > 0 && entry.basis == Nearest(choice)->first.second) {
        ABSL_RETURN_IF_ERROR(Measure(choice));
      }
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
    std::vector<Choice> grids = AllGrids(model_, cluster_.ranks);
    std::erase_if(grids, [&](const Choice& grid) { return Distance(grid, request_) > 0; });
    // Whoever asks for sharding wants replicas to shard over.
    const auto alone = [](const Choice& grid) { return grid.replicas == 1; };
    if (request_.zero > Zero::kNone && !std::ranges::all_of(grids, alone))
      std::erase_if(grids, alone);
    for (Choice& choice : grids) {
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

  // Finds the measurement, for the choice's tensor ranks, of the smallest microbatch that is at
  // least as large as the choice's. Returns `measured_.end()` if there is none.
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

  // Noise must not make a microbatch look more efficient than any larger one that was measured. The
  // largest alone is not enough of a bound, since it may be too large to train on.
  Profile NoFasterThanLarger(Profile profile, const Choice& choice) {
    const auto end = measured_.upper_bound({choice.tensor, INT64_MAX});
    for (auto it = Nearest(choice); it != end; ++it) {
      const auto& [key, larger] = *it;
      const double factor = Ratio(choice.microbatch, key.second);
      for (size_t i = 0; i < profile.layers.size(); ++i) {
        for (const auto pass :
             {&LayerProfile::forward, &LayerProfile::input, &LayerProfile::weight}) {
          profile.layers[i].*pass =
              std::max(profile.layers[i].*pass, larger.profile.layers[i].*pass * factor);
        }
        // An update's time does not depend on the microbatch, so the largest's stands for all.
        profile.layers[i].update = larger.profile.layers[i].update;
      }
      profile.ties = larger.profile.ties;
    }
    return profile;
  }

  int MicrobatchesOfAReplica(const Choice& choice) const {
    return static_cast<int>(DivideUp(request_.batch, choice.microbatch * choice.replicas));
  }

  Building BuildingOf(const Choice& choice) const {
    return {choice.tensor, cluster_.on_cpu, request_.bf16};
  }

  // The bytes that measuring the choice would take, estimated from the smallest measurement.
  double BytesToMeasure(const Choice& choice) const {
    const Profile& least = measured_.at({smallest_.tensor, smallest_.microbatch}).profile;
    const Profile guess = Scaled(Unsplit(least, Ratio(smallest_.tensor, choice.tensor)),
                                 Ratio(choice.microbatch, smallest_.microbatch));
    return TimingBytes(guess, BuildingOf(choice));
  }

  // The bytes of tensors that fit under the cap.
  double Room() const {
    return std::floor(static_cast<double>(cluster_.memory_cap - cluster_.reserved_bytes) /
                      cluster_.fragmentation);
  }

  // Sets the entry's peak memory from `bytes`, the peak of a rank's tensors, and queues it.
  void Enqueue(Entry entry, double bytes) {
    Choice& choice = entry.choice;
    bytes = std::ceil(std::min(bytes, 0x1p61));
    choice.stages.fits &= bytes <= Room();
    choice.peak_bytes =
        cluster_.reserved_bytes + static_cast<int64_t>(std::ceil(bytes * cluster_.fragmentation));
    const std::tuple key(choice.stages.fits ? 0 : choice.peak_bytes,
                         choice.seconds * (1 + kWorthwhile * entry.complications),
                         entry.complications);
    queue_.emplace(key, std::move(entry));
  }

  // Predicts the time and memory of `entry`, by simulation or else by a bound, and queues it,
  // unless its pipeline is ruled out.
  absl::Status Estimate(Entry entry, bool simulate) {
    Choice& choice = entry.choice;
    const double measuring = BytesToMeasure(choice);
    if (Nearest(choice) == measured_.end()) {
      if (!simulate && measuring > Room()) {
        Enqueue(std::move(entry), measuring);
        return absl::OkStatus();
      }
      ABSL_RETURN_IF_ERROR(Measure(choice));
    }
    const auto nearest = Nearest(choice);
    const double factor = Ratio(choice.microbatch, nearest->first.second);
    const Profile alone = NoFasterThanLarger(Scaled(nearest->second.profile, factor), choice);
    const Replicas replicas = {choice.replicas, choice.zero,
                               cluster_.LinkWithin(choice.replicas * choice.tensor),
                               cluster_.overlaps, request_.extra_copies};
    const Profile profile = cluster_.WithPipelineLink(
        AmongReplicas(cluster_.on_cpu ? WithHoles(alone) : alone, replicas));
    const double messages =
        choice.pipeline == 1 ? 0
                             : MessageBytes(alone, MicrobatchesOfAReplica(choice), cluster_.on_cpu);
    const double passing = std::ceil(PassBytes(alone, replicas) + messages);

    choice.stages = {};
    choice.stages.peak_bytes = StateBytes(profile) / choice.pipeline;
    double building = 0;
    if (simulate) {
      entry.basis = nearest->first.second;
      absl::Status failure;
      const auto costs = [&] {
        auto scaled = RecomputationCosts(*nearest, factor);
        failure = scaled.status();
        return scaled;
      };
      // If building the fastest stages that fit in training would pass the cap, try the leanest.
      for (const double room : {std::clamp(Room() - passing, 0.0, 0x1p62), 0.0}) {
        auto stages = Simulate(choice, profile, static_cast<int64_t>(room), costs);
        ABSL_RETURN_IF_ERROR(failure);
        refusal_.Update(stages.status());
        if (!stages.ok()) return absl::OkStatus();
        choice.stages = *std::move(stages);
        choice.stages.fits |= room == 0 && WithinBudget(choice.stages);
        ABSL_ASSIGN_OR_RETURN(const auto by_rank,
                              partition::ByRank(choice.stages.partition, choice.pipeline,
                                                PlacementOf(choice.stages.kind)));
        building = BuildingBytes(alone, BuildingOf(choice), replicas, by_rank);
        if (building <= Room() || choice.pipeline == 1) break;
      }
    }
    choice.seconds =
        std::max(choice.stages.step_seconds, MeanBusySeconds(choice, profile) * cluster_.crowding);
    const double training = static_cast<double>(choice.stages.peak_bytes) + passing;
    Enqueue(std::move(entry), std::max({training, building, measuring}));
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
    options.microbatches = MicrobatchesOfAReplica(choice);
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

  bool WithinBudget(const Stages& stages) const {
    const int64_t budget = request_.recomputing.memory_budget;
    return budget == 0 || stages.activation_bytes <= budget;
  }

  absl::Status NothingFits(const Choice& leanest) const {
    const int64_t budget = request_.recomputing.memory_budget;
    // A process's own memory varies a little from one start to the next.
    const int64_t slack = cluster_.on_cpu ? 3 << 20 : 0;
    const bool over_budget = !WithinBudget(leanest.stages);
    return absl::ResourceExhaustedError(absl::StrCat(
        "no layout on ", cluster_.ranks, cluster_.ranks == 1 ? " rank" : " ranks",
        " fits a memory ", over_budget ? "budget of " : "cap of ",
        base::FormatBytes(over_budget ? budget : cluster_.memory_cap), "; the least that does is ",
        Mebibytes(over_budget ? leanest.stages.activation_bytes : leanest.peak_bytes + slack),
        "MiB on each rank, with ", leanest.Flags(), ". More ranks would each need less"));
  }

  const ModelCosts& model_;
  const Cluster& cluster_;
  const LayoutRequest& request_;
  Choice smallest_;        // The most tensor ranks, and the smallest microbatch.
  Measurements measured_;  // By tensor ranks and microbatch.
  std::multimap<std::tuple<int64_t, double, int>, Entry> queue_;
  absl::Status refusal_;  // The first error that ruled out a pipeline.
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
  if (Recompute() == "auto") {
    absl::StrAppend(&flags, " --memory_budget=", Mebibytes(stages.activation_bytes), "MiB");
  }
  if (pipeline == 1) return flags;
  const auto size = [](std::string* out, partition::Range it) { absl::StrAppend(out, it.size()); };
  return absl::StrCat(flags, " --partition=", absl::StrJoin(stages.partition, ",", size));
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
