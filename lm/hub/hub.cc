// hub.h outlines a download. One walk over the files that are needed, `Gather`, runs against either
// the cache alone or the Hub.
#include "baton/lm/hub/hub.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/lm/hub/cache.h"
#include "baton/lm/hub/client.h"
#include "baton/lm/hub/names.h"
#include "baton/lm/hub/settings.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/tokenizer_files.h"
#include "baton/loop/progress.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

struct Needs {
  std::string config;
  std::vector<std::string> optional;
  std::vector<std::string> weights;  // Alternatives, of which the first that exists is used.
};

Needs NeedsOf(Wanted wanted) {
  if (wanted == Wanted::kAdapter) {
    return {"adapter_config.json", {}, {"adapter_model.safetensors", "adapter_model.bin"}};
  }
  Needs needs{"config.json", {kTokenizerFiles.begin(), kTokenizerFiles.end()}, {}};
  needs.optional.emplace_back("generation_config.json");
  if (wanted == Wanted::kModel) {
    needs.weights = {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                     "pytorch_model.bin.index.json"};
  }
  return needs;
}

// Returns where a file's contents are, or nothing if there is no such file.
using Obtain = std::function<absl::StatusOr<std::optional<fs::path>>(const std::string& file)>;

absl::Status Require(const Obtain& obtain, const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> path, obtain(file));
  return path ? absl::OkStatus() : absl::FailedPreconditionError("it has no " + file);
}

absl::StatusOr<std::set<std::string>> ReadShardNames(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json index, ReadJsonObject(path));
  const nlohmann::json& map = Field(index, "weight_map");
  if (!map.is_object() || map.empty()) return absl::DataLossError("it has no weight_map");
  std::set<std::string> shards;
  for (const nlohmann::json& shard : map) {
    if (!shard.is_string() || !IsInnerPath(shard.get<std::string>())) {
      return absl::DataLossError(Quote(shard) + " is not a file of the repository");
    }
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

absl::Status Gather(const Needs& needs, const Obtain& obtain) {
  ABSL_RETURN_IF_ERROR(Require(obtain, needs.config));
  for (const std::string& file : needs.optional) ABSL_RETURN_IF_ERROR(obtain(file).status());
  if (needs.weights.empty()) return absl::OkStatus();
  for (const std::string& file : needs.weights) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> path, obtain(file));
    if (!path) continue;
    if (!file.ends_with(".index.json")) return absl::OkStatus();
    const absl::StatusOr<std::set<std::string>> shards = ReadShardNames(*path);
    if (!shards.ok()) return base::Within(file, shards.status());
    for (const std::string& shard : *shards) ABSL_RETURN_IF_ERROR(Require(obtain, shard));
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("it has no weights: none of ", absl::StrJoin(needs.weights, ", ")));
}

// Whether the cache is enough without the Hub. Python leaves no record of the files that it never
// asked for, so those count as absent, unless that would leave no tokenizer at all.
bool IsUsable(const HubCache& cache, const std::string& commit, const Needs& needs) {
  const auto has = [&](const std::string& file) { return cache.HasFile(commit, file); };
  const auto absent = [&](const std::string& file) { return cache.IsAbsent(commit, file); };
  if (!needs.optional.empty() && std::ranges::none_of(kTokenizerFiles, has) &&
      !std::ranges::all_of(kTokenizerFiles, absent)) {
    return false;
  }
  const auto obtain = [&](const std::string& file) {
    return has(file) ? std::optional(cache.Snapshot(commit) / file) : std::nullopt;
  };
  return Gather(needs, obtain).ok();
}

absl::Status EnsureBlob(HubClient& client, const HubCache& cache, const RemoteFile& file) {
  if (cache.HasBlob(file.etag)) return absl::OkStatus();
  if (absl::IsAlreadyExists(cache.LockBlob(file.etag, /*wait=*/false).status())) {
    loop::PrintLine("waiting for another process to download " + file.name);
  }
  const absl::StatusOr<base::FileLock> lock = cache.LockBlob(file.etag, /*wait=*/true);
  if (!lock.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(lock.status().message(), ". Set HF_HOME to a folder that you can write to"));
  }
  if (cache.HasBlob(file.etag)) return absl::OkStatus();
  return client.Download(file, cache.Blob(file.etag));
}

// Adds to the commit's snapshot whatever it lacks. If that is nothing, there is no request.
absl::Status CompleteSnapshot(HubClient& client, const HubCache& cache, const std::string& commit,
                              const Needs& needs) {
  std::vector<RemoteFile> fetched;
  std::vector<std::string> absent;
  const auto obtain = [&](const std::string& file) -> absl::StatusOr<std::optional<fs::path>> {
    if (cache.HasFile(commit, file)) return cache.Snapshot(commit) / file;
    if (cache.IsAbsent(commit, file)) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(const std::optional<RemoteFile> remote, client.LookUp(commit, file));
    if (!remote) {
      absent.push_back(file);
      return std::nullopt;
    }
    ABSL_RETURN_IF_ERROR(EnsureBlob(client, cache, *remote));
    fetched.push_back(*remote);
    return cache.Blob(remote->etag);
  };
  ABSL_RETURN_IF_ERROR(Gather(needs, obtain));
  // The config was fetched first and is linked last, since no snapshot is usable without it.
  std::ranges::reverse(fetched);
  for (const RemoteFile& file : fetched) {
    ABSL_RETURN_IF_ERROR(cache.Link(commit, file.name, file.etag));
  }
  // These records only save requests, and the cache may be read-only.
  for (const std::string& file : absent) cache.RecordAbsent(commit, file).IgnoreError();
  return absl::OkStatus();
}

// Whether the cache knows, of every file that is needed, that it is there or does not exist.
bool IsComplete(const HubCache& cache, const std::string& commit, const Needs& needs) {
  const auto obtain = [&](const std::string& file) -> absl::StatusOr<std::optional<fs::path>> {
    if (cache.HasFile(commit, file)) return cache.Snapshot(commit) / file;
    if (cache.IsAbsent(commit, file)) return std::nullopt;
    return absl::UnknownError(file);
  };
  return Gather(needs, obtain).ok();
}

absl::StatusOr<fs::path> FindOnHub(const std::string& typed, const HubName& name,
                                   const Needs& needs) {
  // Until the Hub shows that it has the model, the name may be a mistyped folder such as runs/a.
  const auto neither = [&](const absl::Status& status) {
    return base::Within(absl::StrCat("the folder ", typed, " does not exist, and as a Hub name"),
                        status);
  };
  const HubSettings settings = ReadHubSettings();
  const HubCache cache(settings.cache, name.repository);
  const std::optional<std::string> cached = cache.FindCommit(name.revision);
  const bool usable = cached && IsUsable(cache, *cached, needs);
  if (usable &&
      (settings.offline || (IsSha1(name.revision) && IsComplete(cache, *cached, needs)))) {
    return cache.Snapshot(*cached);
  }
  if (settings.offline) {
    return neither(
        absl::NotFoundError(absl::StrCat("its files are not all in ", settings.cache.string(),
                                         ". To download them, unset HF_HUB_OFFLINE")));
  }

  absl::StatusOr<HubClient> client = HubClient::Create(settings, name.repository);
  if (!client.ok()) return neither(client.status());
  const absl::StatusOr<std::optional<RemoteFile>> config =
      client->LookUp(name.revision, needs.config, /*in_haste=*/usable);
  if (!config.ok()) {
    if (!usable) return neither(config.status());
    loop::PrintLine(absl::StrCat("using the cached ", typed, ": ", config.status().message()));
    return cache.Snapshot(*cached);
  }
  if (!config->has_value()) {
    return neither(absl::NotFoundError(absl::StrCat(
        "the Hub has no ", needs.config, " there. Check the name, and what the repository holds")));
  }
  const std::string& commit = (*config)->commit;
  ABSL_RETURN_IF_ERROR(base::Within(typed, CompleteSnapshot(*client, cache, commit, needs)));
  cache.RecordCommit(name.revision, commit).IgnoreError();  // The cache may be read-only.
  return cache.Snapshot(commit);
}

}  // namespace

absl::StatusOr<fs::path> FindModel(const std::string& name, Wanted wanted) {
  if (name.empty()) return absl::InvalidArgumentError("name a model's folder, or ORG/NAME");
  fs::path path = base::CallerPath(name);
  std::error_code error;
  const fs::file_status local = fs::status(path, error);
  if (fs::is_directory(local)) return path;
  if (fs::exists(local)) {
    return absl::InvalidArgumentError(path.string() + " is a file. Name the model's folder");
  }
  if (local.type() != fs::file_type::not_found) {
    return absl::ErrnoToStatus(error.value(), "cannot read " + path.string());
  }
  if (path.has_parent_path() && fs::exists(path.parent_path() / "options.json", error)) {
    return absl::NotFoundError(absl::StrCat(
        path.string(), " does not exist. If the run was stopped, repeat its command to finish it, ",
        "or with --steps=1 in place of its length to write the model as it stands"));
  }
  const std::optional<HubName> hub_name = ParseHubName(name);
  if (!hub_name) {
    return absl::NotFoundError(absl::StrCat(
        path.string(), " does not exist. Name a folder, or a Hub model as ORG/NAME[@REVISION]"));
  }
  return FindOnHub(name, *hub_name, NeedsOf(wanted));
}

}  // namespace baton::lm::internal
