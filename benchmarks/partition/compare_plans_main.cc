// Prints the simulated step time of planned pipelines beside an even split under 1F1B.
#include <algorithm>
#include <iostream>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "baton/base/command_line.h"
#include "baton/base/units.h"
#include "baton/benchmarks/partition/model_shapes.h"
#include "baton/partition/partition.h"
#include "baton/partition/planner.h"

namespace baton::partition {
namespace {

struct Job {
  std::string_view name;
  ModelShape shape;
  int ranks;
  int microbatches;
};

constexpr Job kJobs[] = {
    {"GPT-2 small", {{12, 768, 12, 12, 64, 3072, false, 50257, true}, 1024, 8}, 4, 16},
    {"GPT-2 XL", {{48, 1600, 25, 25, 64, 6400, false, 50257, true}, 1024, 4}, 8, 32},
    {"Llama 3 8B", {{32, 4096, 32, 8, 128, 14336, true, 128256, false}, 8192, 1}, 8, 32},
    {"Llama 2 13B", {{40, 5120, 40, 40, 128, 13824, true, 32000, false}, 4096, 1}, 8, 32},
};

// The faster of two even splits: of all layers, and of the blocks with the embedding and the head
// added to the ends.
absl::StatusOr<Plan> EvenSplit(const Profile& profile, const Job& job) {
  PlanOptions options = {.ranks = job.ranks,
                         .microbatches = job.microbatches,
                         .kind = ScheduleKind::kOneFOneB,
                         .method = Method::kUniform};
  ABSL_ASSIGN_OR_RETURN(const Plan by_layers, MakePlan(profile, options));
  ABSL_ASSIGN_OR_RETURN(const Partition blocks, Uniform(job.shape.model.blocks, job.ranks));
  std::vector<int> marks;
  for (int rank = 1; rank < job.ranks; ++rank) marks.push_back(blocks[rank].begin + 1);
  ABSL_ASSIGN_OR_RETURN(options.partition, AtMarks(marks, job.shape.model.blocks + 2));
  ABSL_ASSIGN_OR_RETURN(const Plan by_blocks, MakePlan(profile, options));
  return std::ranges::min({by_layers, by_blocks}, {}, &Plan::step_seconds);
}

absl::Status Compare() {
  std::cout << "| Model | Ranks, microbatches | Even split, 1F1B | Planned in that memory | "
               "Planned, no cap |\n"
               "| --- | --- | --- | --- | --- |\n";
  for (const Job& job : kJobs) {
    const Profile profile = ProfileOf(job.shape);
    ABSL_ASSIGN_OR_RETURN(const Plan even, EvenSplit(profile, job));
    PlanOptions options = {.ranks = job.ranks, .microbatches = job.microbatches};
    ABSL_ASSIGN_OR_RETURN(const Plan uncapped, MakePlan(profile, options));
    options.memory_cap = even.peak_bytes;
    ABSL_ASSIGN_OR_RETURN(const Plan capped, MakePlan(profile, options));
    const auto cell = [&](const Plan& plan) {
      return absl::StrFormat("%.3f s (%.2f×), %s, `%v`", plan.step_seconds,
                             even.step_seconds / plan.step_seconds,
                             base::FormatBytes(plan.peak_bytes), plan.kind);
    };
    std::cout << absl::StrFormat("| %s | %d, %d | %.3f s, %s | %s | %s |\n", job.name, job.ranks,
                                 job.microbatches, even.step_seconds,
                                 base::FormatBytes(even.peak_bytes), cell(capped), cell(uncapped));
  }
  std::cout << "\nSimulated step time and peak memory per rank; nothing is measured.\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::partition

int main(int argc, char** argv) {
  baton::base::ParseCommandLine(argc, argv, "Compares simulated plans with even splits.");
  return baton::base::Report("compare_plans", baton::partition::Compare());
}
