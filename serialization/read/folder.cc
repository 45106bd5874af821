#include "baton/serialization/read/folder.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/text.h"

namespace baton::serialization::internal {

absl::StatusOr<Folder> Folder::OnDisk(const std::filesystem::path& path) {
  Folder folder = {.name = Printable(path.native(), 4096),
                   .open = [path](const std::string& file, bool keep_open) {
                     return FileSource(path / file, keep_open);
                   }};
  std::error_code error;
  for (std::filesystem::directory_iterator it(path, error), end; !error && it != end;
       it.increment(error)) {
    folder.files.push_back(it->path().filename());
  }
  if (error) return absl::ErrnoToStatus(error.value(), folder.name);
  std::ranges::sort(folder.files);
  return folder;
}

bool Folder::Has(std::string_view file) const {
  return std::binary_search(files.begin(), files.end(), file);
}

absl::StatusOr<SourcePtr> Folder::OpenShard(std::string_view file, bool keep_open) const {
  const std::filesystem::path path(file.substr(0, 4096));
  if (file.empty() || file.size() > 4096 || file.find('\0') != std::string_view::npos ||
      path.is_absolute() || std::find(path.begin(), path.end(), "..") != path.end()) {
    return absl::DataLossError(
        absl::StrCat(name, ": the shard path ", Quoted(file), " leaves the folder"));
  }
  absl::StatusOr<SourcePtr> shard = open(path, keep_open);
  if (absl::IsNotFound(shard.status())) {
    return absl::NotFoundError(absl::StrCat(name, ": the shard ", Quoted(file), " is missing"));
  }
  return shard;
}

}  // namespace baton::serialization::internal
