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
  auto shared = dist::Cached(key, [&](const std::filesystem::path& to) {
    return built = base::Catching([&] { return build(to); });
  });
  // A builder's error is its input's, unless it ran out of space.
  if (shared.ok() || (!built.ok() && !absl::IsResourceExhausted(built))) return shared;
  auto own = dist::Cached(key, build, /*folder=*/{});
  if (!own.ok()) return absl::IsResourceExhausted(own.status()) ? shared : own;
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    std::cerr << absl::StrCat("Warning: this work is not cached for later runs: ",
                              base::internal::Printable(shared.status().message(), 4096), "\n");
  }
  return own;
}

}  // namespace baton::lm::internal
