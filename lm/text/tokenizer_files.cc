#include "baton/lm/text/tokenizer_files.h"

#include <system_error>

#include "absl/status/status_macros.h"
#include "baton/base/files.h"

namespace baton::lm::internal {

absl::StatusOr<std::map<std::string, std::string>> ReadTokenizerFiles(
    const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const char* name : kTokenizerFiles) {
    std::error_code absent;
    if (!std::filesystem::exists(folder / name, absent)) continue;
    ABSL_ASSIGN_OR_RETURN(files[name], base::ReadFile(folder / name));
  }
  return files;
}

}  // namespace baton::lm::internal
