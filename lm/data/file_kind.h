// Tells what a data file holds, from its first bytes and its name.
//
//   ABSL_ASSIGN_OR_RETURN(const FileKind kind, Identify(path, file->bytes()));
//
// Any bytes can be trained on, so without these checks a wrong file would show only in the model.
#ifndef BATON_LM_DATA_FILE_KIND_H_
#define BATON_LM_DATA_FILE_KIND_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

enum class Content { kEmpty, kText, kRecords, kTokens, kMegatronIndex, kOther };

struct FileKind {
  Content content = Content::kOther;
  // For `kOther`, why the file cannot be read and what to do, worded to follow the file's name.
  std::string refusal;
  // Whether the file's first bytes include a NUL. Such a file is not read as one of a folder's
  // texts.
  bool has_nul = false;
  // Whether the name ends in .json, and whether the file then starts with a well-formed object.
  bool named_json = false;
  bool well_formed = false;
};

// Identifies the file at `path`, whose contents are `bytes`. Fails for a file that is meant as data
// but cannot be read, such as a Git LFS pointer, since that must not be skipped even in a folder.
// The error message is worded to follow the file's name.
absl::StatusOr<FileKind> Identify(const std::filesystem::path& path, std::string_view bytes);

// The extension of `path` in lower case, such as ".bin".
std::string Extension(const std::filesystem::path& path);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_FILE_KIND_H_
