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
  Content content = Content::kText;          // `kText`, `kRecords` or `kTokens`.
  std::vector<std::filesystem::path> files;  // In the order of their paths. At least one.
  int64_t bytes = 0;
  std::string versions;  // Changes when any of the files does.
  std::string notes;     // Lines to show the user, such as which files were skipped.
};

// Lists the data files at `path`, which is a file, the common prefix of Megatron's .bin and .idx
// files, or a folder. Within a folder, hidden files and the output folders of runs are left out.
absl::StatusOr<Sources> FindSources(const std::filesystem::path& path);

// Returns a cache key for an artifact that `tokenizer` makes from `sources`. `product` names the
// kind of artifact and the version of its format.
std::string CacheKey(std::string_view product, const Sources& sources, const Tokenizer& tokenizer);

// Puts `path` before the message of `status`, which is worded to follow a file's name, as in "is
// empty". An OK status is returned unchanged.
absl::Status About(const std::filesystem::path& path, const absl::Status& status);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_SOURCES_H_
