#include "baton/lm/data/sources.h"

#include <algorithm>
#include <array>
#include <set>
#include <system_error>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

struct File {
  fs::path path;
  FileKind kind;
  int64_t bytes = 0;
  std::string version;
};

absl::Status Refuse(const fs::path& path, std::string_view why) {
  return About(path, absl::InvalidArgumentError(why));
}

absl::StatusOr<File> Inspect(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  absl::StatusOr<FileKind> kind = Identify(path, file->bytes());
  if (!kind.ok()) return About(path, kind.status());
  return File{path, *std::move(kind), std::ssize(file->bytes()), file->version()};
}

void Add(const File& file, Sources& sources) {
  sources.files.push_back(file.path);
  sources.bytes += file.bytes;
  absl::StrAppend(&sources.versions, file.version, "\n");
}

absl::StatusOr<fs::path> DataOfIndex(const fs::path& index) {
  fs::path data = fs::path(index).replace_extension(".bin");
  std::error_code absent;
  if (data != index && fs::exists(data, absent)) return data;
  return Refuse(index, "is a Megatron index, which needs its .bin file of tokens beside it");
}

absl::StatusOr<Sources> FromFile(fs::path path) {
  std::error_code absent;
  if (!fs::exists(path, absent) && fs::exists(path.string() + ".idx", absent)) path += ".idx";
  ABSL_ASSIGN_OR_RETURN(File file, Inspect(path));
  if (file.kind.content == Content::kMegatronIndex) {
    ABSL_ASSIGN_OR_RETURN(path, DataOfIndex(path));
    ABSL_ASSIGN_OR_RETURN(file, Inspect(path));
  }
  if (file.kind.content == Content::kEmpty) return Refuse(path, "is empty");
  if (file.kind.content == Content::kOther) return Refuse(path, file.kind.refusal);
  Sources sources = {.content = file.kind.named_json ? Content::kRecords : file.kind.content};
  Add(file, sources);
  return sources;
}

// A run under --data would add its own files to the data, and could then not resume.
bool IsRunFolder(const fs::directory_entry& entry) {
  std::error_code absent;
  return entry.is_directory(absent) && fs::exists(entry.path() / ".lock", absent) &&
         fs::is_directory(entry.path() / "checkpoints", absent);
}

absl::StatusOr<std::set<fs::path>> VisibleFiles(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  fs::path latest = folder;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    latest = entry->path();
    if (latest.filename().string().starts_with('.') || IsRunFolder(*entry)) {
      entry.disable_recursion_pending();
    } else if (std::error_code dangling; entry->is_regular_file(dangling)) {
      files.insert(latest);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + latest.string());
  return files;
}

// Whether the name is of a file that describes a data set, such as a README.
bool IsDescription(const File& file) {
  constexpr auto kStems = std::to_array<std::string_view>(
      {"readme", "license", "licence", "copying", "notice", "citation", "changelog", "authors",
       "datasheet", "dataset_card", "dataset_info", "dataset_infos", "manifest", "meta", "metadata",
       "checksums", "md5sums", "sha256sums"});
  const std::string name = absl::AsciiStrToLower(file.path.filename().string());
  const std::string extension = Extension(file.path);
  return std::ranges::find(kStems, name.substr(0, name.find_first_of(".-"))) != kStems.end() ||
         extension == ".md5" || extension == ".sha256";
}

bool IsText(const File& file) { return file.kind.content == Content::kText && !file.kind.has_nul; }
bool IsRecords(const File& file) { return file.kind.content == Content::kRecords; }
bool IsTokens(const File& file) { return file.kind.content == Content::kTokens; }

bool IsOrdinaryText(const File& file) {
  return IsText(file) && !file.kind.named_json && !IsDescription(file);
}

const File* Find(const std::vector<File>& files, absl::FunctionRef<bool(const File&)> test) {
  const auto found = std::ranges::find_if(files, test);
  return found == files.end() ? nullptr : &*found;
}

// Ordinary text makes a folder one of text. Otherwise its shards decide.
absl::StatusOr<Content> ContentOfFolder(const fs::path& folder, const std::vector<File>& files) {
  const auto mixed = [&](std::string_view kind, const File& one, const File& records) {
    return Refuse(folder,
                  absl::StrCat("mixes ", kind, " (", one.path.string(), ") and JSON Lines (",
                               records.path.string(), "). Name one file, or a folder of one kind"));
  };
  if (const File* text = Find(files, IsOrdinaryText)) {
    const File* lines =
        Find(files, [](const File& file) { return IsRecords(file) && !file.kind.named_json; });
    if (lines != nullptr) return mixed("text", *text, *lines);
    return Content::kText;
  }
  const File* records = Find(files, IsRecords);
  const File* tokens = Find(files, IsTokens);
  if (records != nullptr && tokens != nullptr) return mixed("token files", *tokens, *records);
  if (records != nullptr) return Content::kRecords;
  if (tokens != nullptr) return Content::kTokens;
  // A README must not stand in for data that cannot be read.
  const File& largest = *std::ranges::max_element(files, {}, &File::bytes);
  const File* other = Find(files, [](const File& file) { return !file.kind.refusal.empty(); });
  if (other != nullptr || Find(files, IsText) == nullptr) {
    if (!largest.kind.refusal.empty()) other = &largest;
    return Refuse(folder, absl::StrCat("holds no UTF-8 text, JSON Lines or tokens to train on",
                                       other == nullptr ? ""
                                                        : absl::StrCat(": ", other->path.string(),
                                                                       " ", other->kind.refusal)));
  }
  return Content::kText;
}

bool Belongs(const File& file, Content content) {
  if (content == Content::kTokens) return IsTokens(file);
  if (content == Content::kText) return IsText(file) || IsRecords(file);
  // A damaged shard is to be reported, not skipped.
  return IsRecords(file) ||
         (file.kind.named_json && !file.kind.well_formed && !IsDescription(file));
}

std::string Note(std::string_view verb, const std::vector<fs::path>& files, std::string_view why) {
  if (files.empty()) return "";
  return absl::StrCat(verb, " ", Printable(files[0].string()),
                      files.size() > 1 ? absl::StrCat(" and ", files.size() - 1, " more") : "", why,
                      "\n");
}

absl::StatusOr<Sources> FromFolder(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const std::set<fs::path> paths, VisibleFiles(folder));
  std::vector<File> files;
  for (const fs::path& path : paths) {
    ABSL_ASSIGN_OR_RETURN(File file, Inspect(path));
    if (file.kind.content != Content::kEmpty) files.push_back(std::move(file));
  }
  if (files.empty()) return Refuse(folder, "is empty");
  Sources sources;
  ABSL_ASSIGN_OR_RETURN(sources.content, ContentOfFolder(folder, files));
  const bool ordinary = Find(files, IsOrdinaryText) != nullptr;
  std::vector<fs::path> skipped;
  std::vector<fs::path> skipped_tokens;
  std::vector<fs::path> raw_records;
  for (const File& file : files) {
    if (Belongs(file, sources.content)) {
      Add(file, sources);
      if (sources.content == Content::kText &&
          (IsRecords(file) || (file.kind.named_json && !ordinary))) {
        raw_records.push_back(file.path);
      }
    } else if (sources.content == Content::kTokens &&
               file.kind.content == Content::kMegatronIndex) {
      ABSL_RETURN_IF_ERROR(DataOfIndex(file.path).status());
    } else {
      (IsTokens(file) ? skipped_tokens : skipped).push_back(file.path);
    }
  }
  sources.notes = absl::StrCat(
      Note("Skipped", skipped,
           sources.content == Content::kText      ? ": not UTF-8 text"
           : sources.content == Content::kRecords ? ": not JSON Lines"
                                                  : ": not a token file"),
      Note("Skipped", skipped_tokens, ": not UTF-8 text, in a folder that mixes text and tokens"),
      Note("Read", raw_records,
           ordinary ? " as plain text, not as records: the folder mixes the two kinds"
                    : " as plain text, since no file starts with a record of a known form"));
  return sources;
}

}  // namespace

absl::StatusOr<Sources> FindSources(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(path, absent) ? FromFolder(path) : FromFile(path);
}

std::string CacheKey(std::string_view product, const Sources& sources, const Tokenizer& tokenizer) {
  std::string key = absl::StrCat(product, "\n", sources.versions, tokenizer.size(), " ",
                                 tokenizer.end_of_text().value_or(-1), "\n");
  for (const auto& [name, contents] : tokenizer.files()) {
    absl::StrAppend(&key, name, " ", contents.size(), " ",
                    static_cast<uint32_t>(absl::ComputeCrc32c(contents)), "\n");
  }
  return key;
}

absl::Status About(const fs::path& path, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(path.string(), " ", status.message())};
}

}  // namespace baton::lm::internal
