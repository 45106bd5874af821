#include "baton/loop/job/internal/saver.h"

#include <ATen/ops/aminmax.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/base/trace.h"
#include "baton/dist/coordination.h"
#include "baton/loop/job/internal/host_copier.h"
#include "baton/serialization/save.h"

namespace baton::loop::internal {
namespace {

using serialization::Shard;
using serialization::Value;

// A finite gradient can still overflow in the update.
absl::Status CheckFinite(const Shard& shard) {
  if (!shard.data.is_floating_point() || shard.data.numel() == 0) return absl::OkStatus();
  const auto [least, most] = at::aminmax(shard.data);
  if (std::isfinite(least.item<double>()) && std::isfinite(most.item<double>())) {
    return absl::OkStatus();
  }
  return absl::InternalError(absl::StrCat(absl::StrJoin(shard.path, "."), " is not finite"));
}

absl::StatusOr<std::string> Write(const std::filesystem::path& folder, int rank,
                                  const Position& position, Learner::Share share,
                                  const Value& extra) {
  for (const Shard& shard : share.trained) {
    ABSL_RETURN_IF_ERROR(CheckFinite(shard));
  }
  for (const auto* others : {&share.frozen, &share.buffers}) {
    share.trained.insert(share.trained.end(), others->begin(), others->end());
  }
  ABSL_RETURN_IF_ERROR(base::CreateFolders(folder));
  if (rank != 0) return serialization::WriteShards(folder, rank, share.trained, Value());
  // The extra entries go into a file of their own, as in Lightning Fabric, because the sharded
  // format would turn integer keys into strings.
  if (extra.size() > 0) {
    ABSL_RETURN_IF_ERROR(serialization::Save(extra, folder / "meta.pt"));
  }
  return serialization::WriteShards(folder, rank, share.trained,
                                    Value::Dict({{Position::kEntry, position.ToValue()}}));
}

}  // namespace

absl::Status Saver::Start(const Position& position, Learner::Share share, Value extra,
                          bool waited_for) {
  ABSL_RETURN_IF_ERROR(Wait());
  std::promise<void> copied;
  copied_ = copied.get_future();
  saved_ = std::async(std::launch::async, [this, position, waited_for, copier = HostCopier(device_),
                                           share = std::move(share), extra = std::move(extra),
                                           copied = std::move(copied)]() mutable {
    const base::TraceScope trace("save");
    const absl::Status copy = base::Catching([&] {
      for (auto* views : {&share.trained, &share.frozen}) {
        for (Shard& shard : *views) {
          if (!waited_for || !shard.data.is_cpu()) shard.data = copier.Copy(shard.data);
        }
      }
      copier.Wait();
    });
    copied.set_value();
    const auto receipt = base::Catching([&]() -> absl::StatusOr<std::string> {
      ABSL_RETURN_IF_ERROR(copy);
      auto written =
          Write(folder_.Partial(position.step), group_.rank(), position, std::move(share), extra);
      // Pinning is slow, so only a save that training waits for anyway gives the memory back.
      if (waited_for) copier.FreeUnusedMemory();
      return written;
    });
    const absl::Status status = Commit(position, receipt);
    if (!status.ok() && group_.rank() == 0) {
      std::error_code ignored;
      std::filesystem::remove_all(folder_.Partial(position.step), ignored);
    }
    return base::Within(absl::StrCat("cannot save step ", position.step), status);
  });
  return absl::OkStatus();
}

absl::Status Saver::Commit(const Position& position,
                           const absl::StatusOr<std::string>& receipt) const {
  ABSL_RETURN_IF_ERROR(dist::Rejoin(group_, receipt.status()));
  ABSL_ASSIGN_OR_RETURN(const auto receipts, group_.AllGatherBytes(*receipt));
  return dist::RankZeroFirst(group_, [&]() -> absl::Status {
    if (group_.rank() != 0) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(serialization::CommitShards(folder_.Partial(position.step), receipts));
    return folder_.Publish(position.step, keep_, position.best.step);
  });
}

absl::Status Saver::AwaitCopy() {
  const base::TraceScope trace("wait for the copy");
  if (copied_.valid()) copied_.get();
  return ended() ? Wait() : absl::OkStatus();
}

bool Saver::ended() const {
  return !saved_.valid() || saved_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

absl::Status Saver::Wait() { return saved_.valid() ? saved_.get() : absl::OkStatus(); }

}  // namespace baton::loop::internal
