// Keeps what is derived from data or weights for later runs, provided that the cache can be
// written.
#ifndef BATON_LM_DATA_CACHE_H_
#define BATON_LM_DATA_CACHE_H_

#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace baton::lm::internal {

// Returns the path of the artifact for `key`, calling `build` if there is none yet, as
// `dist::Cached` does. If the cache is read-only or full, it warns and builds in a temporary
// folder.
absl::StatusOr<std::filesystem::path> CachedIfPossible(
    std::string_view key, absl::FunctionRef<absl::Status(const std::filesystem::path&)> build);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_CACHE_H_
