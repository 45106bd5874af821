// The files of a checkpoint that is a folder.
#ifndef BATON_SERIALIZATION_READ_FOLDER_H_
#define BATON_SERIALIZATION_READ_FOLDER_H_

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"

namespace baton::serialization::internal {

struct Folder {
  static absl::StatusOr<Folder> OnDisk(const std::filesystem::path& path);

  bool Has(std::string_view file) const;

  // Opens a file that the checkpoint names, and refuses a name that leaves the folder. Symbolic
  // links are followed, because Hugging Face's cache consists of them.
  absl::StatusOr<SourcePtr> OpenShard(std::string_view file, bool keep_open) const;

  std::string name;                // For errors.
  std::vector<std::string> files;  // Those directly inside, sorted.
  std::function<absl::StatusOr<SourcePtr>(const std::string& file, bool keep_open)> open;
};

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_FOLDER_H_
