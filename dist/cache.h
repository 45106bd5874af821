// Building an artifact once, however many processes want it at the same time.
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

// "artifacts" in $BATON_CACHE, $XDG_CACHE_HOME/baton or ~/.cache/baton. Empty if none is set.
std::filesystem::path DefaultCacheFolder();

// Returns the path of the artifact for `key`, which is any text that holds all that the artifact
// depends on. If there is none yet, one process calls `build` to write a file or a folder at the
// path that it is given, while the others wait, with no deadline. An artifact appears only when it
// is complete, and if its builder fails or dies, the next process builds it. So it does if the
// artifact has been cut short.
//
// With an empty `folder` nothing is shared: each process builds its own, in a temporary folder that
// goes when it exits, and a job of several processes is warned. An unwritable folder is an error,
// unless the artifact is there.
absl::StatusOr<std::filesystem::path> Cached(
    std::string_view key, absl::FunctionRef<absl::Status(const std::filesystem::path&)> build,
    const std::filesystem::path& folder = DefaultCacheFolder());

}  // namespace baton::dist

#endif  // BATON_DIST_CACHE_H_
