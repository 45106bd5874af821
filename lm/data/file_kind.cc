#include "baton/lm/data/file_kind.h"

#include <algorithm>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "baton/lm/data/decompressor.h"
#include "baton/lm/data/record.h"
#include "baton/lm/data/record_reader.h"
#include "baton/lm/data/token_format.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

constexpr size_t kSniffed = 4096;

// Whether a file that begins with `start` is binary. Text may have a stray NUL, or bytes that are
// not UTF-8, but binary data has both, or many NULs.
bool IsBinary(std::string_view start) {
  const size_t nuls = std::ranges::count(start, '\0');
  if (nuls == 0) return false;
  if (nuls > start.size() / 32) return true;
  while (start.size() >= 4) {  // The last character may be cut.
    const size_t size = FirstCharacter(start).size;
    if (size == 0) return true;
    start.remove_prefix(size);
  }
  return false;
}

// The refusal for a format that has its own remedy, or that can pass for text or tokens.
std::string_view KnownRefusal(std::string_view start) {
  if (start.starts_with("PAR1\x15")) {
    return "is a Parquet file. Convert it to JSON Lines: datasets.Dataset.from_parquet("
           "'data.parquet').to_json('data.jsonl')";
  }
  if (start.starts_with("%PDF-")) return "is a PDF, not text. Extract its text, as pdftotext does";
  if (start.size() > 262 && start.substr(257, 5) == "ustar" && start[99] == '\0') {
    return "is a tar archive, not text. Unpack it, and name the folder";
  }
  if (IsCompressed(start)) return "is compressed twice. Unpack it first";
  for (const char* magic : {"PK\x03\x04", "\xFD\x37zXZ", "7z\xBC\xAF"}) {
    if (start.starts_with(magic)) return "is compressed, and not by gzip or zstd. Unpack it first";
  }
  if (start.starts_with("BZh") && start.size() >= 10 && start.substr(4, 6) == "1AY&SY") {
    return "is compressed by bzip2. Unpack it first";
  }
  return {};
}

// Marks `kind` as records if the file plainly holds them: one of its first two records has a key
// such as "text" or "messages", or its first two lines are both objects.
void SniffRecords(std::string_view bytes, std::string_view start, FileKind& kind) {
  const size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (first == std::string_view::npos || (start[first] != '{' && start[first] != '[')) return;
  RecordReader reader(bytes);
  for (int i = 0; i < 2; ++i) {
    const auto raw = reader.Next();
    if (!raw.ok() || !raw->has_value()) return;
    const auto object = ParseObject((*raw)->json);
    if (!object.ok()) continue;
    if (HasRecordKey(*object) || (kind.well_formed && start[first] == '{')) {
      kind.content = Content::kRecords;
      return;
    }
    kind.well_formed = true;
  }
}

}  // namespace

std::string Extension(const std::filesystem::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

absl::StatusOr<FileKind> Identify(const std::filesystem::path& path, std::string_view bytes) {
  const bool compressed = IsCompressed(bytes);
  Decompressor contents(bytes);
  ABSL_ASSIGN_OR_RETURN(std::string_view start, contents.Next());
  start = start.substr(0, kSniffed);
  std::string extension = Extension(path);
  if (extension == ".gz" || extension == ".zst" || extension == ".zstd") {
    extension = Extension(path.stem());
  }
  FileKind kind = {.has_nul = absl::StrContains(start, '\0'), .named_json = extension == ".json"};
  const auto is = [&](Content content, std::string_view refusal = {}) {
    kind.content = content;
    kind.refusal = refusal;
    return kind;
  };
  if (start.empty()) return is(Content::kEmpty);
  if (start.starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError("is a Git LFS pointer, not the data: run `git lfs pull`");
  }
  if (const auto refusal = KnownRefusal(start); !refusal.empty()) {
    return is(Content::kOther, refusal);
  }
  if (IsMegatronIndex(start) || HasTokenHeader(start) || extension == ".bin") {
    if (compressed) return is(Content::kOther, "holds compressed tokens. Unpack it first");
    return is(IsMegatronIndex(start) ? Content::kMegatronIndex : Content::kTokens);
  }
  if (extension == ".npy") {
    return is(
        Content::kOther,
        "has no NumPy header, so the width of its tokens is unknown. If they are uint16, name "
        "it .bin, and otherwise save them with numpy.save");
  }
  const bool named_lines = extension == ".jsonl" || extension == ".ndjson";
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    constexpr char kUtf16[] = "is UTF-16 text. Convert it: iconv -f UTF-16 -t UTF-8";
    if (named_lines || !kind.has_nul) return absl::InvalidArgumentError(kUtf16);
    return is(Content::kOther, kUtf16);
  }
  if (named_lines) return is(Content::kRecords);
  if (IsBinary(start)) {
    return is(Content::kOther,
              absl::StrCat(compressed ? "holds compressed data that " : "",
                           "is not UTF-8 text. If it is bare uint16 tokens, name it .bin, and save "
                           "wider tokens with numpy.save"));
  }
  kind.content = Content::kText;
  SniffRecords(bytes, start, kind);
  return kind;
}

}  // namespace baton::lm::internal
