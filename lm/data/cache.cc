#include "baton/lm/data/cache.h"

#include <atomic>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/base/text.h"
#include "baton/dist/cache.h"

namespace baton::lm::internal {

absl::StatusOr<std::filesystem::path> CachedIfPossible(
    std::string_view key, absl::FunctionRef<absl::Status(const std::filesystem::path&)> build) {
  absl::Status built;
  const auto attempt = [&](const std::filesystem::path& folder) {
    built = absl::OkStatus();
    const auto watched = [&](const std::filesystem::path& to) {
      return built = base::Catching([&] { return build(to); });
    };
    return dist::Cached(key, watched, folder);
  };
  // An error from `build` is blamed on its input, unless it ran out of space.
  const auto input_is_bad = [&] { return !built.ok() && !absl::IsResourceExhausted(built); };
  auto shared = attempt(dist::DefaultCacheFolder());
  if (shared.ok() || input_is_bad()) return shared;
  auto own = attempt({});
  if (input_is_bad()) return own;
  if (!own.ok()) {
    return built.ok()
               ? base::Within("set BATON_CACHE to a folder that can be written", shared.status())
               : shared;
  }
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    std::cerr << absl::StrCat("Warning: this work is not cached for later runs: ",
                              base::internal::Printable(shared.status().message(), 4096), "\n");
  }
  return own;
}

}  // namespace baton::lm::internal
