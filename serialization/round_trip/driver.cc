// The C++ side of the round trips, for what `ckpt convert` does not reach.
#include <ATen/ops/arange.h>

#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "baton/base/command_line.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"
#include "baton/serialization/sharded.h"
#include "baton/serialization/value.h"

namespace baton::serialization {
namespace {

absl::Status SaveFromMemory(const std::string& from, const std::filesystem::path& to) {
  ABSL_ASSIGN_OR_RETURN(const Value lazy, Open(from));
  ABSL_ASSIGN_OR_RETURN(const Value loaded, Materialize(lazy));
  SaveOptions options;
  if (to.extension() == ".safetensors") options.metadata = {{"note", "a \"quoted\"\nline"}};
  return Save(loaded, to, options);
}

// Three ranks hold uneven columns of arange(35).view(5, 7).
absl::Status SaveShards(const std::string& folder) {
  const std::vector<at::Tensor> columns = at::arange(35.0).view({5, 7}).split(3, /*dim=*/1);
  const auto write = [&](int rank) {
    const Shard shard = {.path = {"model", "h.0.weight"},
                         .data = columns[rank],
                         .global_shape = {5, 7},
                         .offsets = {0, int64_t{3} * rank}};
    const Shard whole = {.path = {"model", "h." + std::to_string(rank) + ".bias"},
                         .data = at::arange(rank + 1)};
    const Value groups = Value::List({Value::Dict({{"betas", Value::Tuple({0.9, 0.99})}})});
    return WriteShards(folder, rank, {shard, whole},
                       Value::Dict({{"step", 7}, {"groups", groups}}));
  };
  std::vector<std::future<absl::StatusOr<std::string>>> ranks;
  ranks.reserve(columns.size());
  for (int rank = 0; rank < 3; ++rank) ranks.push_back(std::async(std::launch::async, write, rank));
  std::vector<std::string> receipts;
  for (auto& rank : ranks) {
    ABSL_ASSIGN_OR_RETURN(receipts.emplace_back(), rank.get());
  }
  return CommitShards(folder, receipts);
}

absl::Status Run(const std::vector<std::string>& words) {
  if (words.size() == 3 && words[0] == "memory") return SaveFromMemory(words[1], words[2]);
  if (words.size() == 2 && words[0] == "shards") return SaveShards(words[1]);
  return base::UsageError("driver memory FROM TO, or driver shards FOLDER");
}

}  // namespace
}  // namespace baton::serialization

int main(int argc, char** argv) {
  return baton::base::Report("driver", baton::serialization::Run({argv + 1, argv + argc}));
}
