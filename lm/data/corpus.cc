#include "baton/lm/data/corpus.h"

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/base/errors.h"
#include "baton/dist/cache.h"
#include "baton/lm/data/array_file.h"
#include "baton/lm/data/decompressor.h"
#include "baton/lm/data/late_progress.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/token_format.h"
#include "baton/lm/data/workers.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

absl::Status AppendTokenFile(const fs::path& path, Tokens& tokens) {
  ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const fs::path index_path = fs::path(path).replace_extension(".idx");
  std::error_code absent;
  const bool indexed =
      !HasTokenHeader(file->bytes()) && index_path != path && fs::exists(index_path, absent);
  absl::StatusOr<TokenLayout> layout;
  if (indexed) {
    ABSL_ASSIGN_OR_RETURN(const auto index, MappedFile::Open(index_path));
    layout = ReadMegatronLayout(index->bytes(), std::ssize(file->bytes()));
  } else {
    layout = ReadTokenLayout(file->bytes());
  }
  ABSL_RETURN_IF_ERROR(About(indexed ? index_path : path, layout.status()));
  tokens.Append(file, *layout);
  return absl::OkStatus();
}

// `before` is the bytes of earlier files.
absl::Status CopyContents(const MappedFile& file, ArrayFile& out, LateProgress& progress,
                          int64_t before) {
  Decompressor contents(file.bytes());
  while (out.status().ok()) {
    const absl::StatusOr<std::string_view> block = contents.Next();
    ABSL_RETURN_IF_ERROR(About(file.path(), block.status()));
    if (block->empty()) break;
    out.AddBytes(*block);
    file.Release(contents.consumed());
    progress.Update(before + static_cast<int64_t>(contents.consumed()));
  }
  return out.status();
}

// The tokenizer needs a text in one piece, so a compressed one passes through the disk.
absl::StatusOr<std::shared_ptr<const MappedFile>> Unpack(const MappedFile& file,
                                                         const fs::path& scratch) {
  ABSL_ASSIGN_OR_RETURN(ArrayFile out, ArrayFile::Create(scratch));
  LateProgress progress("Unpacking", std::ssize(file.bytes()));
  ABSL_RETURN_IF_ERROR(CopyContents(file, out, progress, 0));
  ABSL_RETURN_IF_ERROR(out.Commit());
  auto text = MappedFile::Open(scratch);
  std::error_code ignored;
  fs::remove(scratch, ignored);
  return text;
}

absl::Status WriteTokens(const Sources& sources, const Tokenizer* tokenizer, int width,
                         const fs::path& to) {
  ABSL_ASSIGN_OR_RETURN(ArrayFile out, ArrayFile::Create(to));
  LateProgress progress("Tokenizing", sources.bytes);
  int64_t before = 0;
  for (const fs::path& path : sources.files) {
    ABSL_ASSIGN_OR_RETURN(auto file, MappedFile::Open(path));
    const int64_t stored = std::ssize(file->bytes());
    if (tokenizer == nullptr) {
      ABSL_RETURN_IF_ERROR(CopyContents(*file, out, progress, before));
    } else {
      if (before > 0 && tokenizer->end_of_text()) out.Add(*tokenizer->end_of_text(), width);
      if (IsCompressed(file->bytes())) {
        ABSL_ASSIGN_OR_RETURN(file, Unpack(*file, to.string() + ".text"));
      }
      const auto sink = [&](std::span<const int32_t> ids, size_t done) {
        for (const int32_t id : ids) out.Add(id, width);
        file->Release(done);
        const double share = static_cast<double>(done) / static_cast<double>(file->bytes().size());
        progress.Update(before + static_cast<int64_t>(share * static_cast<double>(stored)));
        return out.status();
      };
      ABSL_RETURN_IF_ERROR(
          base::Within(path.string(), tokenizer->EncodeLong(file->bytes(), AvailableCores(), sink)));
    }
    before += stored;
  }
  return out.Commit();
}

absl::StatusOr<std::shared_ptr<const MappedFile>> TokensOfTexts(const Sources& sources,
                                                                const Tokenizer* tokenizer,
                                                                int width) {
  if (tokenizer == nullptr && sources.files.size() == 1) {
    ABSL_ASSIGN_OR_RETURN(auto file, MappedFile::Open(sources.files[0]));
    if (!IsCompressed(file->bytes())) return file;
  }
  const auto build = [&](const fs::path& to) { return WriteTokens(sources, tokenizer, width, to); };
  ABSL_ASSIGN_OR_RETURN(
      const fs::path path,
      dist::Cached(tokenizer != nullptr ? CacheKey("lm tokens, version 1", sources, *tokenizer)
                                        : "lm bytes, version 1\n" + sources.versions,
                   build));
  return MappedFile::Open(path);
}

}  // namespace

absl::StatusOr<Corpus> OpenCorpus(const Sources& sources, const Tokenizer* tokenizer) {
  Corpus corpus;
  std::optional<int> width;
  if (sources.content == Content::kTokens) {
    for (const fs::path& path : sources.files) {
      ABSL_RETURN_IF_ERROR(AppendTokenFile(path, corpus.tokens));
    }
  } else {
    // The fingerprints of stored runs depend on this width.
    const int64_t ids = tokenizer != nullptr ? tokenizer->size() : 256;
    width = ids <= 1 << 8 ? 1 : ids <= 1 << 16 ? 2 : 4;
    ABSL_ASSIGN_OR_RETURN(const auto file, TokensOfTexts(sources, tokenizer, *width));
    corpus.tokens.Append(file, {.count = std::ssize(file->bytes()) / *width, .width = *width});
  }
  ABSL_ASSIGN_OR_RETURN(corpus.scan, corpus.tokens.Scan(width));
  return corpus;
}

}  // namespace baton::lm::internal
