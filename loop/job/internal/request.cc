#include "baton/loop/job/internal/request.h"

#include <map>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "baton/base/command_line.h"

namespace baton::loop::internal {
namespace {

using checkpoint::Mode;

template <typename T>
absl::StatusOr<T> OneOf(std::string_view option, const std::string& text,
                        const std::map<std::string, T>& choices) {
  if (choices.contains(text)) return choices.at(text);
  const auto key = [](std::string* out, const auto& choice) { out->append(choice.first); };
  return base::UsageError(absl::StrCat(option, " is '", text, "', but must be one of ",
                                       absl::StrJoin(choices, ", ", key)));
}

absl::Status ParsePartition(const JobOptions& options, Request& request) {
  if (options.partition == "auto") return absl::OkStatus();
  if (options.partition == "uniform" || options.partition == "parameters") {
    request.method = options.partition == "uniform" ? partition::Method::kUniform
                                                    : partition::Method::kParameters;
    return absl::OkStatus();
  }
  for (const std::string_view size : absl::StrSplit(options.partition, ',')) {
    if (!absl::SimpleAtoi(size, &request.stage_sizes.emplace_back())) {
      return base::UsageError(absl::StrCat("partition is '", options.partition,
                                           "', but must be auto, uniform, parameters, or the ",
                                           "layers of each stage, such as 3,5"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Request> Request::Parse(const JobOptions& options) {
  Request request;
  if (options.chunks != 0) request.chunks = options.chunks;
  if (options.schedule != "auto") {
    const auto kind = partition::ParseScheduleKind(options.schedule);
    if (!kind.ok()) return base::UsageError(absl::StrCat(kind.status().message(), ", or auto"));
    const auto chunks = partition::ChunksOf(*kind, request.chunks.value_or(1));
    if (!chunks.ok()) return base::UsageError(chunks.status().message());
    request.kind = *kind;
    if (request.chunks) request.chunks = *chunks;
  }
  ABSL_RETURN_IF_ERROR(ParsePartition(options, request));
  ABSL_ASSIGN_OR_RETURN(request.mode, OneOf<std::optional<Mode>>("recompute", options.recompute,
                                                                 {{"none", Mode::kNone},
                                                                  {"selective", Mode::kSelective},
                                                                  {"full", Mode::kFull},
                                                                  {"auto", std::nullopt}}));
  if (request.mode.has_value() == (options.memory_budget > 0)) {
    return base::UsageError("recompute=auto needs a memory_budget, and a memory_budget needs it");
  }
  ABSL_ASSIGN_OR_RETURN(request.autocast, OneOf<std::optional<at::ScalarType>>(
                                              "precision", options.precision,
                                              {{"fp32", std::nullopt}, {"bf16", at::kBFloat16}}));
  using dist::Sharding;
  ABSL_ASSIGN_OR_RETURN(request.sharding, OneOf<Sharding>("shard", options.shard,
                                                          {{"none", Sharding::kNone},
                                                           {"optimizer", Sharding::kNone},
                                                           {"gradients", Sharding::kGradients},
                                                           {"parameters", Sharding::kParameters}}));
  request.shard_optimizer = options.shard_optimizer || options.shard != "none";
  return request;
}

}  // namespace baton::loop::internal
