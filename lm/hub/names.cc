#include "baton/lm/hub/names.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace baton::lm::internal {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// The Hub's rule for either half of ORG/NAME. "--" separates the halves in the cache.
bool IsNamePart(std::string_view part) {
  return !part.empty() && part.size() <= 96 && IsWordCharacter(part.front()) &&
         IsWordCharacter(part.back()) && !absl::StrContains(part, "--") &&
         !absl::StrContains(part, "..") && std::ranges::all_of(part, [](char c) {
           return IsWordCharacter(c) || c == '-' || c == '.';
         });
}

bool IsHexadecimal(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::optional<HubName> ParseHubName(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  const std::string_view revision = at == std::string_view::npos ? "main" : text.substr(at + 1);
  const std::vector<std::string_view> parts = absl::StrSplit(repository, '/');
  if (parts.size() != 2 || !std::ranges::all_of(parts, IsNamePart) || !IsInnerPath(revision)) {
    return std::nullopt;
  }
  return HubName{std::string(repository), std::string(revision)};
}

bool IsInnerPath(std::string_view text) {
  if (text.size() > 255 || std::ranges::any_of(text, absl::ascii_iscntrl)) return false;
  for (const std::string_view part : absl::StrSplit(text, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return true;
}

bool IsSha1(std::string_view text) { return text.size() == 40 && IsHexadecimal(text); }

bool IsSha256(std::string_view text) { return text.size() == 64 && IsHexadecimal(text); }

}  // namespace baton::lm::internal
