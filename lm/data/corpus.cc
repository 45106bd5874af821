#include "baton/lm/data/corpus.h"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/base/errors.h"
#include "baton/lm/data/array_file.h"
#include "baton/lm/data/cache.h"
#include "baton/lm/data/decompressor.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/token_format.h"
#include "baton/lm/data/workers.h"
#include "baton/loop/late_progress.h"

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

// Appends the decompressed contents of `file` to `out`. `before` is the size of the earlier files,
// for the progress bar.
absl::Status CopyContents(const MappedFile& file, ArrayFile& out,
                          loop::internal::LateProgress& progress, int64_t before) {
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
  loop::internal::LateProgress progress("Unpacking", std::ssize(file.bytes()));
  ABSL_RETURN_IF_ERROR(CopyContents(file, out, progress, 0));
  ABSL_RETURN_IF_ERROR(out.Commit());
  auto text = MappedFile::Open(scratch);
  std::error_code ignored;
  fs::remove(scratch, ignored);
  return text;
}

absl::Status WriteBytes(const Sources& sources, ArrayFile& out) {
  loop::internal::LateProgress progress("Reading", sources.bytes);
  int64_t before = 0;
  for (const fs::path& path : sources.files) {
    ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
    ABSL_RETURN_IF_ERROR(CopyContents(*file, out, progress, before));
    before += std::ssize(file->bytes());
  }
  return absl::OkStatus();
}

// Writes the tokens of texts in order. Each short text is tokenized on one core, and a long text on
// all of them.
class TextWriter {
 public:
  TextWriter(const Tokenizer& tokenizer, int width, int64_t total_bytes, ArrayFile& out)
      : tokenizer_(tokenizer), width_(width), out_(out), progress_("Tokenizing", total_bytes) {}

  // `stored` is the size of the text's file.
  absl::Status Add(const fs::path& path, std::shared_ptr<const MappedFile> text, int64_t stored) {
    if (text->bytes().size() > kShortText) {
      ABSL_RETURN_IF_ERROR(DrainTo(0));
      return base::Within(path.string(), WriteLong(*text, stored));
    }
    const auto encode = [this, text] {
      return tokenizer_.Encode(text->bytes(), {.add_special_tokens = false});
    };
    pending_.push_back({path, stored, workers_.Run(encode)});
    return DrainTo(2 * workers_.size());
  }

  absl::Status Finish() { return DrainTo(0); }

 private:
  static constexpr size_t kShortText = size_t{1} << 20;

  struct Pending {
    fs::path path;
    int64_t stored = 0;
    std::future<absl::StatusOr<Encoding>> encoding;
  };

  void StartText() {
    if (done_ > 0 && tokenizer_.end_of_text()) out_.Add(*tokenizer_.end_of_text(), width_);
  }

  absl::Status Put(std::span<const int32_t> ids, int64_t stored_done) {
    for (const int32_t id : ids) out_.Add(id, width_);
    progress_.Update(done_ + stored_done);
    return out_.status();
  }

  absl::Status WriteLong(const MappedFile& text, int64_t stored) {
    StartText();
    const auto sink = [&](std::span<const int32_t> ids, size_t bytes_done) {
      text.Release(bytes_done);
      const double share =
          static_cast<double>(bytes_done) / static_cast<double>(text.bytes().size());
      return Put(ids, static_cast<int64_t>(share * static_cast<double>(stored)));
    };
    ABSL_RETURN_IF_ERROR(tokenizer_.EncodeLong(text.bytes(), AvailableCores(), sink));
    done_ += stored;
    return absl::OkStatus();
  }

  absl::Status DrainTo(size_t most) {
    for (; pending_.size() > most; pending_.pop_front()) {
      Pending& text = pending_.front();
      const absl::StatusOr<Encoding> encoding = text.encoding.get();
      ABSL_RETURN_IF_ERROR(base::Within(text.path.string(), encoding.status()));
      StartText();
      ABSL_RETURN_IF_ERROR(Put(encoding->ids, text.stored));
      done_ += text.stored;
    }
    return absl::OkStatus();
  }

  const Tokenizer& tokenizer_;
  int width_;
  ArrayFile& out_;
  loop::internal::LateProgress progress_;
  int64_t done_ = 0;  // The stored bytes of the texts that are written.
  std::deque<Pending> pending_;
  Workers workers_;
};

absl::Status WriteTokens(const Sources& sources, const Tokenizer* tokenizer, int width,
                         const fs::path& to) {
  ABSL_ASSIGN_OR_RETURN(ArrayFile out, ArrayFile::Create(to));
  if (tokenizer == nullptr) {
    ABSL_RETURN_IF_ERROR(WriteBytes(sources, out));
    return out.Commit();
  }
  TextWriter writer(*tokenizer, width, sources.bytes, out);
  for (const fs::path& path : sources.files) {
    ABSL_ASSIGN_OR_RETURN(auto text, MappedFile::Open(path));
    const int64_t stored = std::ssize(text->bytes());
    if (IsCompressed(text->bytes())) {
      ABSL_ASSIGN_OR_RETURN(text, Unpack(*text, to.string() + ".text"));
    }
    ABSL_RETURN_IF_ERROR(writer.Add(path, text, stored));
  }
  ABSL_RETURN_IF_ERROR(writer.Finish());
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
      CachedIfPossible(tokenizer != nullptr ? CacheKey("lm tokens, version 1", sources, *tokenizer)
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
