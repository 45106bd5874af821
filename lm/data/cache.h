// What is derived from data or weights, kept for later runs wherever the cache can be written.
#ifndef BATON_LM_DATA_CACHE_H_
#define BATON_LM_DATA_CACHE_H_

#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace baton::lm::internal {

// `dist::Cached`. If the cache is read-only or full, it warns and builds in a temporary folder.
absl::StatusOr<std::filesystem::path> CachedIfPossible(
    std::string_view key, absl::FunctionRef<absl::Status(const std::filesystem::path&)> build);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_CACHE_H_
