// Chooses a job's whole layout: the pipeline, the replicas, the tensor ranks, the sharding, the
// microbatch, the schedule and the recomputation. It does not use LibTorch.
//
//   ABSL_ASSIGN_OR_RETURN(const Choice choice, SearchLayout(model, cluster, {.batch = 64}));
//   std::cout << choice.Flags();
//
// The top of search.cc describes the search and its memory model.
#ifndef BATON_DIST_LAYOUT_SEARCH_H_
#define BATON_DIST_LAYOUT_SEARCH_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/layout/cluster.h"
#include "baton/dist/layout/stages.h"
#include "baton/dist/layout/zero.h"

namespace baton::dist::internal {

// What a model's layers cost on the first of `tensor` ranks, the collectives among those included,
// for a microbatch of `samples`. The search calls each function at most once for each pair.
struct ModelCosts {
  int layers = 0;
  int most_tensor_ranks = 1;
  // `profile` returns what `ProfileLayers` does without recomputation, and `recomputation` what
  // `ProfileRecomputation` does.
  std::function<absl::StatusOr<partition::Profile>(int tensor, int64_t samples)> profile;
  std::function<absl::StatusOr<std::vector<checkpoint::LayerCosts>>(int tensor, int64_t samples)>
      recomputation;
};

// What the caller fixes about the layout. The search chooses every optional that is empty.
struct LayoutRequest {
  int64_t batch = 1;
  // The most samples in a microbatch, or with `exact_microbatch` the exact number.
  int64_t microbatch = 1;
  bool exact_microbatch = false;
  std::optional<int> pipeline = {};
  std::optional<int> replicas = {};
  std::optional<int> tensor = {};
  std::optional<Zero> zero = {};
  Recomputing recomputing = {};
  // Returns whatever is fixed of the schedule, the chunks and the partition, for a pipeline of
  // `ranks`. An error rules that pipeline out. Default: nothing is fixed.
  std::function<absl::StatusOr<partition::PlanOptions>(int ranks)> constraints = {};
  int extra_copies = 0;  // As in `Replicas`.
  bool bf16 = false;
};

// A layout, with its predicted time and memory.
struct Choice {
  // Returns the command-line flags that select this layout.
  std::string Flags() const;
  // "none", "selective" or "full" if all layers have that mode, and otherwise "auto".
  std::string Recompute() const;

  int pipeline = 1;
  int replicas = 1;
  int tensor = 1;
  Zero zero = Zero::kNone;
  int64_t microbatch = 1;
  Stages stages = {};
  // The predicted time of a step, and the whole peak memory of the rank that needs the most.
  double seconds = 0;
  int64_t peak_bytes = 0;
};

// Checks that some grid of `ranks` has the numbers of pipeline positions, replicas and tensor ranks
// that `request` fixes. Otherwise returns InvalidArgument, naming the nearest grid that works. This
// measures nothing.
absl::Status CheckGrid(const ModelCosts& model, int ranks, const LayoutRequest& request);

// Returns the fastest layout whose peak memory fits the cluster's cap. A simpler layout wins if it
// is within a percent or so. If none fits, returns ResourceExhausted with the least cap that would
// do. Also returns the errors of `CheckGrid` and of the functions in `model`, and that of
// `request.constraints` if it rules out every pipeline.
absl::StatusOr<Choice> SearchLayout(const ModelCosts& model, const Cluster& cluster,
                                    const LayoutRequest& request);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_SEARCH_H_
