#include "baton/examples/gpt/corpus.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iostream>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/base/units.h"
#include "baton/dist/cache.h"
#include "baton/examples/gpt/tokenizer.h"

namespace gpt {
namespace {

namespace base = baton::base;
namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

// From these sizes, work is announced, and what a scan of the tokens finds is cached.
constexpr int64_t kLongText = int64_t{16} << 20;
constexpr int64_t kLongScan = int64_t{64} << 20;

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

absl::Status Refuse(const fs::path& path, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(path.string(), " ", why));
}

// Any bytes can be trained on, so without these checks such mistakes would show only in the model.
// Each looks at a file's first `kSniffed` bytes.
constexpr size_t kSniffed = 4096;

absl::Status CheckIsUnpacked(const fs::path& path, std::string_view bytes) {
  for (const char* magic : {"\x1F\x8B\x08", "\x28\xB5\x2F\xFD", "PK\x03\x04", "\xFD\x37zXZ",
                            "7z\xBC\xAF", "BZh91AY&SY", "PAR1\x15"}) {
    if (bytes.starts_with(magic)) return Refuse(path, "is compressed. Unpack it first");
  }
  if (bytes.starts_with("\x93NUMPY")) {
    return Refuse(path, "is a NumPy file. Write it with tokens.astype('<u2').tofile('tokens.bin')");
  }
  return absl::OkStatus();
}

absl::Status CheckIsText(const fs::path& path, std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return Refuse(path, "is UTF-16 text. Convert it: iconv -f UTF-16 -t UTF-8");
  }
  return CheckIsUnpacked(path, bytes);
}

absl::Status CheckIsTokens(const fs::path& path, std::string_view bytes) {
  ABSL_RETURN_IF_ERROR(CheckIsUnpacked(path, bytes));
  if (bytes.size() < 256) return absl::OkStatus();  // Too few to tell.
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i % 4 >= 2 && bytes[i] != 0) return absl::OkStatus();
  }
  return Refuse(path,
                "seems to hold 32- or 64-bit integers, since every other token is 0. Write it with "
                "tokens.astype('<u2').tofile('tokens.bin')");
}

// A run under --data would add its own files to the corpus, and could then not resume.
bool IsRunFolder(const fs::directory_entry& entry) {
  std::error_code absent;
  return entry.is_directory(absent) && fs::exists(entry.path() / ".lock", absent) &&
         fs::is_directory(entry.path() / "checkpoints", absent);
}

struct Texts {
  std::vector<fs::path> files;  // None is empty.
  std::vector<fs::path> skipped;
  std::string versions;
  int64_t bytes = 0;
};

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

absl::StatusOr<Texts> FindTexts(const fs::path& path) {
  std::error_code absent;
  const bool folder = fs::is_directory(path, absent);
  std::set<fs::path> names = {path};
  if (folder) {
    ABSL_ASSIGN_OR_RETURN(names, VisibleFiles(path));
  }
  Texts texts;
  for (const fs::path& name : names) {
    ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(name));
    const std::string_view start = file->bytes().substr(0, kSniffed);
    if (start.empty()) continue;
    if (folder && (IsTokenFile(name) || absl::StrContains(start, '\0'))) {
      texts.skipped.push_back(name);
      continue;
    }
    ABSL_RETURN_IF_ERROR(CheckIsText(name, start));
    texts.files.push_back(name);
    absl::StrAppend(&texts.versions, file->version(), "\n");
    texts.bytes += std::ssize(file->bytes());
  }
  if (!texts.files.empty()) return texts;
  if (texts.skipped.empty()) return Refuse(path, "is empty");
  return Refuse(path, "holds no UTF-8 text. To train on a .bin file of tokens, name that file");
}

int TokenWidth(const Vocabulary* vocabulary) {
  if (vocabulary == nullptr) return 1;
  int32_t largest = 0;
  for (const auto& [id, text] : vocabulary->texts) largest = std::max(largest, id);
  return largest <= UINT8_MAX ? 1 : largest <= UINT16_MAX ? 2 : 4;
}

absl::Status Tokenize(const Texts& texts, const Vocabulary& vocabulary, const fs::path& to) {
  if (texts.bytes >= kLongText) {
    std::cerr << "Tokenizing " << base::FormatBytes(texts.bytes) << " of text, once, into "
              << baton::dist::DefaultCacheFolder().string() << "\n";
  }
  ABSL_ASSIGN_OR_RETURN(auto out, base::AtomicFile::Create(to));
  std::string buffer;
  absl::Status written;
  const auto put = [&, width = TokenWidth(&vocabulary)](int32_t id) {
    buffer.append(reinterpret_cast<const char*>(&id), width);
    if (buffer.size() < size_t{1} << 20) return;
    if (written.ok()) written = out.Append(buffer);
    buffer.clear();
  };
  Tokenizer tokenizer(vocabulary);
  for (const fs::path& name : texts.files) {
    if (name != texts.files[0] && vocabulary.end_of_text) put(*vocabulary.end_of_text);
    ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(name));
    ABSL_RETURN_IF_ERROR(base::Within(name.string(), tokenizer.Encode(file->bytes(), put)));
    ABSL_RETURN_IF_ERROR(written);
  }
  ABSL_RETURN_IF_ERROR(out.Append(buffer));
  return out.Commit();
}

// A file that holds the tokens of `texts`.
absl::StatusOr<fs::path> TokenFile(const Texts& texts, const Vocabulary* vocabulary) {
  if (vocabulary == nullptr && texts.files.size() == 1) return texts.files[0];
  const Vocabulary bytes = ByteVocabulary();
  if (vocabulary == nullptr) vocabulary = &bytes;
  std::string key = absl::StrCat("gpt tokens, version 1\n", texts.versions,
                                 vocabulary->end_of_text.value_or(-1), "\n");
  for (const auto& [name, contents] : vocabulary->files) {
    absl::StrAppend(&key, name, " ", contents.size(), " ", Checksum(contents), "\n");
  }
  return baton::dist::Cached(key,
                             [&](const fs::path& to) { return Tokenize(texts, *vocabulary, to); });
}

template <typename Token>
int64_t Largest(const Tokens& tokens) {
  const auto* data = reinterpret_cast<const Token*>(tokens.bytes.data());
  Token largest = 0;
  for (int64_t i = 0, size = tokens.size(); i < size; ++i) largest = std::max(largest, data[i]);
  return largest;
}

// The largest token, a space, and the fingerprint.
absl::StatusOr<std::string> Scan(const Tokens& tokens) {
  const auto scan = [&] {
    constexpr int64_t kPart = int64_t{1} << 22;
    int64_t largest = 0;
    absl::crc32c_t checksum{0};
    for (int64_t begin = 0; begin < tokens.size(); begin += kPart) {
      const Tokens part = tokens.Slice(begin, std::min(kPart, tokens.size() - begin));
      largest = std::max(largest, tokens.width == 1   ? Largest<uint8_t>(part)
                                  : tokens.width == 2 ? Largest<uint16_t>(part)
                                                      : Largest<uint32_t>(part));
      checksum = absl::ExtendCrc32c(checksum, part.bytes);
      MappedFile::Release(part.bytes);
    }
    return absl::StrFormat("%d %d tokens with checksum %08x", largest, tokens.size(),
                           static_cast<uint32_t>(checksum));
  };
  if (std::ssize(tokens.bytes) < kLongScan) return scan();
  ABSL_ASSIGN_OR_RETURN(
      const fs::path saved,
      baton::dist::Cached(absl::StrCat("gpt scan, version 1\n", tokens.file->version()),
                          [&](const fs::path& to) { return base::WriteFile(to, scan()); }));
  return base::ReadFile(saved);
}

}  // namespace

Tokens Tokens::Slice(int64_t begin, int64_t count) const {
  return {file, bytes.substr(begin * width, count * width), width};
}

absl::StatusOr<std::vector<int64_t>> Tokens::Read(int64_t begin, int64_t count) const {
  ABSL_RETURN_IF_ERROR(file->CheckIntact());
  std::vector<int64_t> tokens(count);
  for (int64_t i = 0; i < count; ++i) std::memcpy(&tokens[i], &bytes[(begin + i) * width], width);
  return tokens;
}

bool IsTokenFile(const fs::path& path) {
  std::error_code absent;
  return absl::EqualsIgnoreCase(path.extension().string(), ".bin") &&
         !fs::is_directory(path, absent);
}

absl::StatusOr<Corpus> OpenCorpus(const fs::path& path, const Vocabulary* vocabulary) {
  Corpus corpus;
  fs::path source = path;
  int width = 2;
  if (!IsTokenFile(path)) {
    ABSL_ASSIGN_OR_RETURN(Texts texts, FindTexts(path));
    ABSL_ASSIGN_OR_RETURN(source, TokenFile(texts, vocabulary));
    width = TokenWidth(vocabulary);
    corpus.skipped = std::move(texts.skipped);
  }
  ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(source));
  if (file->bytes().empty()) return Refuse(source, "is empty");
  if (IsTokenFile(path)) {
    ABSL_RETURN_IF_ERROR(CheckIsTokens(path, file->bytes().substr(0, kSniffed)));
  }
  if (file->bytes().size() % width != 0) {
    return Refuse(source, absl::StrCat("has an odd number of bytes (", file->bytes().size(),
                                       "), so it is cut off or does not hold uint16 tokens"));
  }
  corpus.tokens = {file, file->bytes(), width};
  ABSL_ASSIGN_OR_RETURN(const std::string scan, Scan(corpus.tokens));
  const std::pair<std::string, std::string> parts = absl::StrSplit(scan, absl::MaxSplits(' ', 1));
  if (!absl::SimpleAtoi(parts.first, &corpus.largest_token)) {
    return Refuse(baton::dist::DefaultCacheFolder(), "holds a damaged entry. Delete that folder");
  }
  corpus.fingerprint = parts.second;
  return corpus;
}

}  // namespace gpt
