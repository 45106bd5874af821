#include "baton/module/internal/nearest.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace baton::module::internal {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string SuggestNearest(std::string_view wanted, const std::vector<std::string>& names) {
  std::optional<std::pair<size_t, std::string_view>> best;
  for (const std::string_view name : names) {
    const std::pair candidate(EditDistance(wanted, name), name);
    if (!best || candidate < *best) best = candidate;
  }
  return best ? absl::StrCat("; the nearest is '", best->second, "'") : "";
}

}  // namespace baton::module::internal
