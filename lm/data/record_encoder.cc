#include "baton/lm/data/record_encoder.h"

#include <cstddef>
#include <deque>
#include <filesystem>
#include <future>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/record.h"
#include "baton/lm/data/record_reader.h"
#include "baton/lm/data/workers.h"
#include "baton/loop/late_progress.h"

namespace baton::lm::internal {
namespace {

// Encodes a prompt and its completion as one text, with the loss on the completion. A token that
// spans both counts as the completion's.
absl::StatusOr<Example> EncodeCompletion(const Tokenizer& tokenizer, const Record& record) {
  ABSL_ASSIGN_OR_RETURN(Encoding encoding, tokenizer.Encode(*record.text, {.offsets = true}));
  Example example = {.ids = std::move(encoding.ids)};
  bool reached = false;
  for (const auto& [begin, end] : encoding.offsets) {
    reached |= end > record.prompt_bytes;
    example.mask.push_back(reached ? 1 : 0);
  }
  if (const std::optional<int32_t> end = tokenizer.end_of_text()) {
    if (example.ids.empty() || example.ids.back() != *end) {
      example.ids.push_back(*end);
      example.mask.push_back(0);
    }
    example.mask.back() = 1;
  }
  return example;
}

// Consecutive records of one file, which one worker encodes.
struct Chunk {
  std::vector<RawRecord> raw;
  std::vector<EncodedRecord> encoded;
  absl::Status status;     // The error that follows the records, if any.
  int64_t bytes_done = 0;  // The bytes read from all the files, up to this chunk's end.
};

// Reads the next records into `chunk`. Returns false at the end of the file, or on an error.
bool ReadChunk(RecordReader& reader, Chunk& chunk) {
  constexpr size_t kChunkBytes = size_t{1} << 17;
  for (size_t bytes = 0; bytes < kChunkBytes;) {
    absl::StatusOr<std::optional<RawRecord>> record = reader.Next();
    chunk.status = record.status();
    if (!record.ok() || !record->has_value()) return false;
    bytes += (*record)->json.size();
    chunk.raw.push_back(std::move(**record));
  }
  return true;
}

void EncodeChunk(const RecordEncoder& encoder, Chunk& chunk) {
  for (const RawRecord& raw : std::exchange(chunk.raw, {})) {
    auto record = base::Catching([&] { return encoder.Encode(raw.json); });
    if (!record.ok()) {
      chunk.status = base::Within(absl::StrCat("line ", raw.line), record.status());
      return;
    }
    record->line = raw.line;
    chunk.encoded.push_back(*std::move(record));
  }
}

}  // namespace

absl::StatusOr<EncodedRecord> RecordEncoder::Encode(std::string_view json) const {
  ABSL_ASSIGN_OR_RETURN(const Record record, ParseRecord(json));
  EncodedRecord encoded = {.chat = record.chat.has_value()};
  if (!record.chat) {
    ABSL_ASSIGN_OR_RETURN(Encoding encoding, tokenizer_.Encode(*record.text));
    encoded.example.mask.assign(encoding.ids.size(), 1);
    encoded.example.ids = std::move(encoding.ids);
  } else if (template_.ok()) {
    ABSL_ASSIGN_OR_RETURN(encoded.example, template_->Encode(*record.chat));
  } else if (!absl::IsNotFound(template_.status())) {
    return template_.status();
  } else if (record.text) {
    ABSL_ASSIGN_OR_RETURN(encoded.example, EncodeCompletion(tokenizer_, record));
  } else {
    return absl::FailedPreconditionError(
        "the record is a chat, but the tokenizer has no chat template. Use an instruction-tuned "
        "model, put a chat_template.jinja in the model's folder, or write the records as \"text\" "
        "or as \"prompt\" and \"completion\" strings");
  }
  return encoded;
}

absl::Status EncodeRecords(const Sources& sources, const Tokenizer& tokenizer, bool show_progress,
                           absl::FunctionRef<absl::Status(const EncodedRecord&)> sink) {
  const RecordEncoder encoder(tokenizer);
  loop::internal::LateProgress progress("Tokenizing", sources.bytes);
  Workers workers;
  std::deque<std::future<Chunk>> pending;
  const auto drain_to = [&](size_t most) -> absl::Status {
    for (; pending.size() > most; pending.pop_front()) {
      const Chunk chunk = pending.front().get();
      for (const EncodedRecord& record : chunk.encoded) ABSL_RETURN_IF_ERROR(sink(record));
      ABSL_RETURN_IF_ERROR(chunk.status);
      if (show_progress) progress.Update(chunk.bytes_done);
    }
    return absl::OkStatus();
  };
  int64_t before = 0;
  for (const std::filesystem::path& path : sources.files) {
    ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
    RecordReader reader(file->bytes());
    for (bool more = true; more;) {
      Chunk chunk;
      ABSL_RETURN_IF_ERROR(file->CheckIntact());
      more = ReadChunk(reader, chunk);
      chunk.bytes_done = before + static_cast<int64_t>(reader.consumed());
      file->Release(reader.consumed());
      pending.push_back(workers.Run([&encoder, &path, chunk = std::move(chunk)]() mutable {
        EncodeChunk(encoder, chunk);
        chunk.status = About(path, chunk.status);
        return std::move(chunk);
      }));
      ABSL_RETURN_IF_ERROR(drain_to(2 * workers.size()));
    }
    before += std::ssize(file->bytes());
  }
  return drain_to(0);
}

}  // namespace baton::lm::internal
