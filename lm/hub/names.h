// The names that become URLs and paths in the cache. Whether a name comes from the user or from the
// server, it passes one of these checks first, so that it cannot lead out of the cache.
//
//   if (const auto name = ParseHubName("openai-community/gpt2@main")) Fetch(name->repository);
#ifndef BATON_LM_HUB_NAMES_H_
#define BATON_LM_HUB_NAMES_H_

#include <optional>
#include <string>
#include <string_view>

namespace baton::lm::internal {

struct HubName {
  std::string repository;  // ORG/NAME
  std::string revision;    // A branch, a tag or a commit.
};

// Parses `ORG/NAME[@REVISION]`, or returns nothing if `text` is not a valid name. The revision is
// "main" by default.
std::optional<HubName> ParseHubName(std::string_view text);

// Whether `text` is a relative path with no empty, "." or ".." part and no control character.
bool IsInnerPath(std::string_view text);

// Whether `text` is a SHA-1, or a SHA-256, in lowercase hexadecimal. A commit's name is a SHA-1.
bool IsSha1(std::string_view text);
bool IsSha256(std::string_view text);

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_NAMES_H_
