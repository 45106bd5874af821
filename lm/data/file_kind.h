// What a data file holds, going by its first bytes and its name.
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
  // For `kOther`, why it cannot be read and what to do. It reads on from the file's name.
  std::string refusal;
  // Whether the start has a NUL, with which a file is not among a folder's texts.
  bool has_nul = false;
  // Whether the name ends in .json, and whether the file then starts with a well-formed object.
  bool named_json = false;
  bool well_formed = false;
};

// Fails for what is data but cannot be read, and so must not be passed over even in a folder. The
// error reads on from the file's name.
absl::StatusOr<FileKind> Identify(const std::filesystem::path& path, std::string_view bytes);

// The extension of `path` in lower case, such as ".bin".
std::string Extension(const std::filesystem::path& path);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_FILE_KIND_H_
