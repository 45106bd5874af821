// The `plan` tool. docs/partition.md describes it.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/units.h"
#include "baton/partition/memory_cap.h"
#include "baton/partition/partition.h"
#include "baton/partition/plan_files.h"
#include "baton/partition/plan_layout.h"
#include "baton/partition/planner.h"
#include "baton/partition/profile.h"
#include "baton/partition/schedule.h"
#include "baton/partition/schedule_csv.h"
#include "baton/partition/search.h"
#include "baton/partition/simulator.h"
#include "baton/partition/timeline.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(
    std::vector<std::string>, costs, {},
    "Each layer's cost, to partition. With --microbatches, to plan, as thirds of F, I and W.");
ABSL_FLAG(std::string, profile, "", "A JSON file of layer times and sizes, to plan.");
ABSL_FLAG(std::string, csv, "", "A schedule in PyTorch's CSV, to validate and simulate.");
ABSL_FLAG(
    std::string, schedule, "auto",
    "auto, gpipe, 1f1b, interleaved, zb_h1, zb_h2 or zb_v; with --times also search or forward.");
ABSL_FLAG(std::optional<int>, ranks, std::nullopt, "Pipeline ranks.");
ABSL_FLAG(std::optional<int>, microbatches, std::nullopt, "Microbatches in a step.");
ABSL_FLAG(std::optional<int>, chunks, std::nullopt,
          "Stages on each rank. Default: 1, or 2 for zb_v; a plan chooses.");
ABSL_FLAG(std::string, method, "balanced", "balanced or uniform; with --profile also parameters.");
ABSL_FLAG(std::vector<std::string>, times, {},
          "F, I and W for one microbatch on one rank, then the transfer time. Default: 1,1,1,0.");
ABSL_FLAG(std::string, memory_cap, "",
          "With --profile or --config, the most memory on a rank, as in 80GiB.");
ABSL_FLAG(std::optional<double>, max_in_flight, std::nullopt,
          "With --schedule=search, a rank's memory in microbatches. Default: twice the ranks.");
ABSL_FLAG(double, weight_memory, 1,
          "With --times, the share of a microbatch's activations that stays from I until W.");
ABSL_FLAG(std::string, objective, "makespan",
          "What --schedule=search minimizes: makespan or span.");
ABSL_FLAG(bool, json, false, "Print JSON instead of text.");
ABSL_FLAG(std::string, svg, "", "Write the timeline to this SVG file.");
ABSL_FLAG(std::string, trace, "", "Write the timeline to this Perfetto trace file.");
ABSL_FLAG(std::string, write_csv, "", "Write the schedule to this file, in PyTorch's CSV.");

namespace baton::partition {
namespace {

using internal::Load;
using Json = nlohmann::ordered_json;

constexpr std::string_view kUsage =
    R"(Partitions layers, simulates pipeline schedules and plans jobs.

  plan --costs=1,4,2,2 --ranks=3
  plan --schedule=zb_h1 --ranks=4 --microbatches=8 --times=1,1,1,0
  plan --csv=schedule.csv --times=1,1,1,0
  plan --profile=model.json --ranks=64 --microbatches=256 --memory_cap=80GiB
  plan --config=config.json --cluster=cluster.json --batch=64 --context=8192)";

// The bytes that stand for one microbatch on one stage, where only times are given.
constexpr double kUnit = 1e6;

// Blames the command line for an invalid argument.
template <typename T>
absl::StatusOr<T> FromFlags(absl::StatusOr<T> result) {
  if (absl::IsInvalidArgument(result.status())) return base::UsageError(result.status().message());
  return result;
}

absl::StatusOr<int> Required(const absl::Flag<std::optional<int>>& flag) {
  if (const std::optional<int> value = absl::GetFlag(flag)) return *value;
  return base::UsageError(
      absl::StrCat("--", absl::GetFlagReflectionHandle(flag).Name(), " is needed"));
}

// Refuses the first of the flags that is set, as the command would ignore it.
template <typename... Flags>
absl::Status Unused(std::string_view use, const Flags&... flags) {
  for (const absl::CommandLineFlag* flag : {&absl::GetFlagReflectionHandle(flags)...}) {
    if (flag->CurrentValue() != flag->DefaultValue())
      return base::UsageError(absl::StrCat("--", flag->Name(), " does not apply ", use));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Reals(const absl::Flag<std::vector<std::string>>& flag) {
  std::vector<double> values;
  for (const std::string& text : absl::GetFlag(flag)) {
    double& value = values.emplace_back();
    if (!absl::SimpleAtod(text, &value) || !std::isfinite(value) || value < 0) {
      return base::UsageError(absl::StrCat("--", absl::GetFlagReflectionHandle(flag).Name(),
                                           " has '", absl::CHexEscape(text),
                                           "': each must be a finite number, and not negative"));
    }
  }
  return values;
}

absl::StatusOr<std::optional<ScheduleKind>> Kind() {
  if (absl::GetFlag(FLAGS_schedule) == "auto") return std::nullopt;
  return FromFlags(ParseScheduleKind(absl::GetFlag(FLAGS_schedule)));
}

absl::StatusOr<Method> ChosenMethod() {
  const std::string name = absl::GetFlag(FLAGS_method);
  if (name == "balanced") return Method::kTime;
  if (name == "uniform") return Method::kUniform;
  if (name == "parameters" && !absl::GetFlag(FLAGS_profile).empty()) return Method::kParameters;
  return base::UsageError("--method must be balanced or uniform, or with --profile, parameters");
}

Json Number(int64_t value) { return value; }

// Rounds away the noise of summing in binary, and writes whole numbers without a fraction.
Json Number(double value) { return Json::parse(absl::StrFormat("%.13g", value)); }

Json Parts(const Partition& partition, int ranks, Placement placement) {
  Json parts = Json::array();
  for (const auto& ranges :
       ByRank(partition, ranks, placement).value_or(std::vector<Partition>())) {
    Json& part = parts.emplace_back();
    for (const Range& range : ranges) part.push_back({range.begin, range.end});
  }
  return parts;
}

template <typename Cost>
absl::Status Split(const std::vector<Cost>& costs) {
  ABSL_RETURN_IF_ERROR(
      Unused("to --costs without --microbatches", FLAGS_svg, FLAGS_trace, FLAGS_write_csv));
  ABSL_ASSIGN_OR_RETURN(const int ranks, Required(FLAGS_ranks));
  ABSL_ASSIGN_OR_RETURN(const Method method, ChosenMethod());
  ABSL_ASSIGN_OR_RETURN(const auto given, Kind());
  const ScheduleKind kind = given.value_or(ScheduleKind::kInterleaved);
  ABSL_ASSIGN_OR_RETURN(const int chunks,
                        FromFlags(ChunksOf(kind, absl::GetFlag(FLAGS_chunks).value_or(1))));
  // Both run whatever the method: one checks the counts, and the other the costs.
  ABSL_ASSIGN_OR_RETURN(
      const Partition uniform,
      FromFlags(Uniform(static_cast<int>(costs.size()), ranks, chunks, PlacementOf(kind))));
  ABSL_ASSIGN_OR_RETURN(const Partition balanced, FromFlags(Balanced(costs, ranks * chunks)));
  const Partition& partition = method == Method::kUniform ? uniform : balanced;
  ABSL_ASSIGN_OR_RETURN(const auto parts, ByRank(partition, ranks, PlacementOf(kind)));
  std::string text;
  Cost bottleneck = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    absl::StrAppend(&text, "rank ", rank, ":");
    for (const Range& range : parts[rank]) {
      const Cost cost =
          std::accumulate(costs.begin() + range.begin, costs.begin() + range.end, Cost{0});
      bottleneck = std::max(bottleneck, cost);
      absl::StrAppend(&text, "  layers [", range.begin, ", ", range.end, ") cost ", cost);
    }
    text += "\n";
  }
  if (absl::GetFlag(FLAGS_json)) {
    std::cout << Json{{"parts", Parts(partition, ranks, PlacementOf(kind))},
                      {"bottleneck", Number(bottleneck)}}
              << "\n";
  } else {
    std::cout << text << "bottleneck " << Number(bottleneck) << "\n";
  }
  return absl::OkStatus();
}

// Partitions `--costs`. If all are integers they are kept as such, since doubles could round them.
absl::Status SplitCosts() {
  ABSL_ASSIGN_OR_RETURN(const std::vector<double> reals, Reals(FLAGS_costs));
  const std::vector<std::string> texts = absl::GetFlag(FLAGS_costs);
  const auto whole = [](std::string_view text) {
    return std::ranges::all_of(text, absl::ascii_isdigit);
  };
  if (!std::ranges::all_of(texts, whole)) return Split(reals);
  std::vector<int64_t> integers;
  for (const std::string& text : texts) {
    if (!absl::SimpleAtoi(text, &integers.emplace_back()))
      return base::UsageError(absl::StrCat("the cost ", text, " overflows int64"));
  }
  return Split(integers);
}

// Writes the files that were asked for, and prints `json`, or else the timeline and `text`.
absl::Status Show(const Schedule& schedule, const Simulation& run, const Json& json,
                  std::string_view text) {
  const auto write = [](const absl::Flag<std::string>& flag, auto contents) {
    const std::string path = absl::GetFlag(flag);
    return path.empty() ? absl::OkStatus() : base::WriteFile(base::CallerPath(path), contents());
  };
  ABSL_RETURN_IF_ERROR(write(FLAGS_svg, [&] { return TimelineSvg(run); }));
  ABSL_RETURN_IF_ERROR(write(FLAGS_trace, [&] { return TimelineTrace(run); }));
  ABSL_RETURN_IF_ERROR(write(FLAGS_write_csv, [&] { return ToCsv(schedule); }));
  if (absl::GetFlag(FLAGS_json)) {
    Json all = {{"makespan", Number(run.makespan)},
                {"span", Number(run.span)},
                {"bubble", Number(std::round(run.bubble * 1e4) / 1e4)}};
    all.update(json);
    std::cout << all << "\n";
    return absl::OkStatus();
  }
  TimelineOptions options;
  if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    options = {.width = std::max(20, size.ws_col - 12),
               .color = std::getenv("NO_COLOR") == nullptr};
  }
  std::cout << TimelineText(run, options)
            << absl::StrFormat("simulated: makespan %.8g, span %.8g, bubble %.2f%%\n", run.makespan,
                               run.span, 100 * run.bubble)
            << text;
  return absl::OkStatus();
}

// Returns the schedule that the flags name. For a search, returns a stand-in with the same stages.
absl::StatusOr<Schedule> NamedSchedule() {
  if (const std::string path = absl::GetFlag(FLAGS_csv); !path.empty()) {
    ABSL_RETURN_IF_ERROR(
        Unused("to --csv", FLAGS_schedule, FLAGS_ranks, FLAGS_microbatches, FLAGS_chunks));
    return Load(path, ScheduleFromCsv);
  }
  const std::string name = absl::GetFlag(FLAGS_schedule);
  if (name == "auto")
    return base::UsageError("give --costs, --schedule, --csv, --profile or --config; see --help");
  ABSL_ASSIGN_OR_RETURN(const ScheduleKind kind,
                        FromFlags(ParseScheduleKind(name == "search"    ? "zb_h1"
                                                    : name == "forward" ? "gpipe"
                                                                        : name)));
  ABSL_ASSIGN_OR_RETURN(const int ranks, Required(FLAGS_ranks));
  ABSL_ASSIGN_OR_RETURN(const int microbatches, Required(FLAGS_microbatches));
  if (name == "search" && absl::GetFlag(FLAGS_chunks).value_or(1) != 1)
    return base::UsageError("the search gives each rank one chunk");
  ABSL_ASSIGN_OR_RETURN(
      Schedule schedule,
      FromFlags(MakeSchedule(kind, ranks, microbatches, absl::GetFlag(FLAGS_chunks).value_or(1))));
  if (name == "forward") return ForwardOnly(schedule.stage_ranks, microbatches);
  return schedule;
}

absl::StatusOr<Schedule> Search(const Schedule& like, const std::vector<StageCost>& costs) {
  const double most = absl::GetFlag(FLAGS_max_in_flight).value_or(2.0 * like.ranks());
  if (!(most >= 1))
    return base::UsageError("nothing fits --max_in_flight: the least that would do is 1");
  const std::string objective = absl::GetFlag(FLAGS_objective);
  if (objective != "makespan" && objective != "span")
    return base::UsageError("--objective must be makespan or span");
  return FromFlags(SearchSchedule(
      costs, {.microbatches = like.microbatches,
              .memory_cap = std::llround(std::min<double>(most, like.microbatches) * kUnit),
              .by_span = objective == "span"}));
}

absl::Status SimulateTimes() {
  ABSL_RETURN_IF_ERROR(Unused("without --costs or --profile", FLAGS_method));
  ABSL_ASSIGN_OR_RETURN(std::vector<double> times, Reals(FLAGS_times));
  if (times.empty()) times = {1, 1, 1};
  if (times.size() == 3) times.push_back(0);
  if (times.size() != 4) return base::UsageError("--times takes F, I, W and the transfer time");
  const double kept = absl::GetFlag(FLAGS_weight_memory);
  if (!(kept >= 0 && kept <= 1)) return base::UsageError("--weight_memory must be from 0 to 1");
  ABSL_ASSIGN_OR_RETURN(Schedule schedule, NamedSchedule());
  std::vector<int> chunks(schedule.ranks());
  for (const int rank : schedule.stage_ranks) ++chunks[rank];
  std::vector<StageCost> costs;
  costs.reserve(schedule.stages());
  for (const int rank : schedule.stage_ranks) {
    costs.push_back({.forward = times[0] / chunks[rank],
                     .input = times[1] / chunks[rank],
                     .weight = times[2] / chunks[rank],
                     .transfer = times[3],
                     .activation_bytes = std::llround(kUnit),
                     .freed_by_input_bytes = std::llround((1 - kept) * kUnit)});
  }
  if (absl::GetFlag(FLAGS_schedule) == "search") {
    ABSL_ASSIGN_OR_RETURN(schedule, Search(schedule, costs));
  }
  ABSL_ASSIGN_OR_RETURN(const Simulation run, FromFlags(Simulate(schedule, costs)));
  Json peaks;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    peaks.push_back(
        Number(static_cast<double>(run.peak_bytes[rank]) / kUnit / std::max(chunks[rank], 1)));
  }
  return Show(schedule, run, {{"peak_microbatches", peaks}},
              absl::StrCat("peak microbatches: ", peaks.dump(), "\n"));
}

// The format allows unknown keys, for later releases' sake, but a misspelt one would count as 0.
absl::StatusOr<Profile> ReadProfileWithWarning(std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(Profile profile, ProfileFromJson(text));
  const auto given = nlohmann::json::parse(text);
  auto known = nlohmann::json::parse(ToJson({.layers = {{}}, .ties = {{}}}));
  known["layers"][0]["repeat"] = 1;
  std::set<std::string> unknown;
  const auto compare = [&](const nlohmann::json& object, const nlohmann::json& like) {
    for (const auto& item : object.items()) {
      if (!like.contains(item.key())) unknown.insert(absl::CHexEscape(item.key()));
    }
  };
  compare(given, known);
  for (const char* list : {"layers", "ties"}) {
    if (!given.contains(list)) continue;
    for (const auto& entry : given[list]) compare(entry, known[list][0]);
  }
  if (!unknown.empty()) {
    std::cerr << "plan: ignoring the profile's unknown keys: " << absl::StrJoin(unknown, ", ")
              << "\n";
  }
  return profile;
}

absl::StatusOr<Profile> GivenProfile() {
  if (const std::string path = absl::GetFlag(FLAGS_profile); !path.empty()) {
    ABSL_RETURN_IF_ERROR(Unused("to --profile", FLAGS_costs));
    return Load(path, ReadProfileWithWarning);
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<double> costs, Reals(FLAGS_costs));
  Profile profile;
  for (const double cost : costs)
    profile.layers.push_back({.forward = cost / 3, .input = cost / 3, .weight = cost / 3});
  return profile;
}

absl::StatusOr<PlanOptions> GivenOptions() {
  PlanOptions options;
  ABSL_ASSIGN_OR_RETURN(options.kind, Kind());
  ABSL_ASSIGN_OR_RETURN(options.method, ChosenMethod());
  options.chunks = absl::GetFlag(FLAGS_chunks);
  if (const std::string cap = absl::GetFlag(FLAGS_memory_cap); !cap.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.memory_cap, FromFlags(base::ParseBytes(cap)));
  }
  return options;
}

absl::Status PlanJob() {
  ABSL_ASSIGN_OR_RETURN(PlanOptions options, GivenOptions());
  ABSL_ASSIGN_OR_RETURN(options.ranks, Required(FLAGS_ranks));
  ABSL_ASSIGN_OR_RETURN(options.microbatches, Required(FLAGS_microbatches));
  ABSL_ASSIGN_OR_RETURN(const Profile profile, GivenProfile());
  ABSL_ASSIGN_OR_RETURN(const Plan plan, FromFlags(MakePlan(profile, options)));
  ABSL_ASSIGN_OR_RETURN(const Schedule schedule,
                        MakeSchedule(plan.kind, options.ranks, options.microbatches, plan.chunks));
  ABSL_ASSIGN_OR_RETURN(const auto costs, StageCosts(profile, plan.partition, schedule));
  ABSL_ASSIGN_OR_RETURN(const Simulation run, Simulate(schedule, costs));
  const auto describe = [&](const Candidate& candidate) {
    return Json{{"schedule", ToString(candidate.kind)},
                {"chunks", candidate.chunks},
                {"step_seconds", Number(candidate.step_seconds)},
                {"peak_bytes", candidate.peak_bytes},
                {"activation_bytes", candidate.activation_bytes},
                {"fits", candidate.fits},
                {"parts", Parts(candidate.partition, options.ranks, PlacementOf(candidate.kind))}};
  };
  Json json = describe(plan);
  json["alternatives"] = Json::array();
  for (const Candidate& alternative : plan.alternatives)
    json["alternatives"].push_back(describe(alternative));
  return Show(schedule, run, json, Explain(plan));
}

absl::Status Run(const std::vector<std::string>& operands) {
  if (!operands.empty())
    return base::UsageError(
        absl::StrCat("unexpected '", absl::CHexEscape(operands[0]), "': see --help"));
  ABSL_ASSIGN_OR_RETURN(const bool whole_layout, internal::WantsLayout());
  if (whole_layout) {
    ABSL_RETURN_IF_ERROR(Unused("to --config", FLAGS_costs, FLAGS_profile, FLAGS_csv, FLAGS_ranks,
                                FLAGS_microbatches, FLAGS_times, FLAGS_max_in_flight,
                                FLAGS_weight_memory, FLAGS_objective, FLAGS_svg, FLAGS_trace,
                                FLAGS_write_csv));
    ABSL_ASSIGN_OR_RETURN(const PlanOptions fixed, GivenOptions());
    return internal::PlanLayout(fixed, absl::GetFlag(FLAGS_json));
  }
  const bool has_profile = !absl::GetFlag(FLAGS_profile).empty();
  if (!has_profile) {
    ABSL_RETURN_IF_ERROR(Unused("without --profile", FLAGS_memory_cap));
  }
  if (absl::GetFlag(FLAGS_schedule) != "search") {
    ABSL_RETURN_IF_ERROR(Unused("without --schedule=search", FLAGS_max_in_flight, FLAGS_objective));
  }
  if (!has_profile && absl::GetFlag(FLAGS_costs).empty()) return SimulateTimes();
  ABSL_RETURN_IF_ERROR(
      Unused("to --costs or --profile", FLAGS_times, FLAGS_csv, FLAGS_weight_memory));
  return has_profile || absl::GetFlag(FLAGS_microbatches) ? PlanJob() : SplitCosts();
}

}  // namespace
}  // namespace baton::partition

int main(int argc, char** argv) {
  const auto operands = baton::base::ParseCommandLine(argc, argv, baton::partition::kUsage);
  absl::Status status = baton::partition::Run(operands);
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  return baton::base::Report("plan", status);
}
