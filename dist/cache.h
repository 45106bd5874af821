// An on-disk cache that builds each artifact once, however many processes want it at the same time.
// It uses file locks, so the processes need not be ranks of one job.
//
//   const auto build = [&](const std::filesystem::path& to) { return Tokenize(text, to); };
//   ABSL_ASSIGN_OR_RETURN(std::filesystem::path tokens, dist::Cached(key, build));
#ifndef BATON_DIST_CACHE_H_
#define BATON_DIST_CACHE_H_

#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace baton::dist {

// Returns the folder "artifacts" under the first of $BATON_CACHE, $XDG_CACHE_HOME/baton and
// $HOME/.cache/baton whose variable is set, or an empty path if none is.
std::filesystem::path DefaultCacheFolder();

// Returns the path of the artifact for `key`, which is any text that holds everything that the
// artifact depends on. If the artifact does not exist yet, one process calls `build` to write a
// file or a folder at the path that it is given, while the others wait with no deadline. An
// artifact appears only when it is complete. If its builder fails or dies, or the artifact is later
// found truncated, the next process builds it again.
//
// With an empty `folder` nothing is shared: each process builds its own copy, in a temporary folder
// that is removed when it exits, and a job of several processes prints a warning.
//
// Returns the error of `build`, Internal if `build` throws, and FailedPrecondition if it writes
// nothing. An unwritable `folder` is an error too, unless the artifact is already there.
absl::StatusOr<std::filesystem::path> Cached(
    std::string_view key, absl::FunctionRef<absl::Status(const std::filesystem::path&)> build,
    const std::filesystem::path& folder = DefaultCacheFolder());

}  // namespace baton::dist

#endif  // BATON_DIST_CACHE_H_
