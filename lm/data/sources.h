// The files that a data path names, all of one kind.
//
//   ABSL_ASSIGN_OR_RETURN(const Sources sources, FindSources("shards/"));
//   if (sources.content == Content::kRecords) ...
#ifndef BATON_LM_DATA_SOURCES_H_
#define BATON_LM_DATA_SOURCES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/data/file_kind.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

struct Sources {
  Content content = Content::kText;          // Or `kRecords` or `kTokens`.
  std::vector<std::filesystem::path> files;  // In the order of their paths. At least one.
  int64_t bytes = 0;
  std::string versions;  // Changes when any of the files does.
  std::string notes;     // Lines for people, on what was skipped.
};

// `path` is a file, the prefix of Megatron's pair of files, or a folder. A folder's hidden files
// and runs' folders are left out.
absl::StatusOr<Sources> FindSources(const std::filesystem::path& path);

// A cache key for what `tokenizer` makes of `sources`. `product` names that, with its version.
std::string CacheKey(std::string_view product, const Sources& sources, const Tokenizer& tokenizer);

// `status`, whose message reads on from a file's name, with that name before it.
absl::Status About(const std::filesystem::path& path, const absl::Status& status);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_SOURCES_H_
