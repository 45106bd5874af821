// Reading the files that the `plan` tool's flags name.
#ifndef BATON_PARTITION_PLAN_FILES_H_
#define BATON_PARTITION_PLAN_FILES_H_

#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"

namespace baton::partition::internal {

// Errors name the file.
template <typename T>
absl::StatusOr<T> Load(const std::string& path, absl::StatusOr<T> (*parse)(std::string_view)) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, base::ReadFile(base::CallerPath(path)));
  absl::StatusOr<T> result = parse(text);
  if (!result.ok()) return base::Within(path, result.status());
  return result;
}

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_PLAN_FILES_H_
