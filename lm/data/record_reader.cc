#include "baton/lm/data/record_reader.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/units.h"

namespace baton::lm::internal {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

absl::Status At(int64_t line, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", why));
}

// Whether the first line of `text` ends where only a longer object could go on.
bool StartsIndented(std::string_view text) {
  const size_t next = text.find_first_not_of(" \t", 1);
  return text.starts_with('{') && next != std::string_view::npos &&
         (text[next] == '\n' || text[next] == '\r');
}

}  // namespace

absl::StatusOr<bool> RecordReader::Fill() {
  if (block_.empty()) {
    ABSL_ASSIGN_OR_RETURN(block_, contents_.Next());
  }
  return !block_.empty();
}

// A line ends with LF, CRLF or CR.
void RecordReader::Advance(size_t count) {
  for (const char c : block_.substr(0, count)) {
    if (c == '\r' || (c == '\n' && !after_return_)) ++line_;
    after_return_ = c == '\r';
  }
  block_.remove_prefix(count);
}

absl::StatusOr<bool> RecordReader::SkipSpace() {
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const bool more, Fill());
    if (!more) return false;
    Advance(std::min(block_.find_first_not_of(kSpace), block_.size()));
    if (block_.starts_with(kByteOrderMark)) {
      Advance(kByteOrderMark.size());
    } else if (!block_.empty()) {
      return true;
    }
  }
}

absl::Status RecordReader::Take(size_t count, RawRecord& record) {
  if (record.json.size() + count > kLongestRecord) {
    return At(record.line, absl::StrCat("the record is longer than ",
                                        base::FormatBytes(kLongestRecord), ". Split it up"));
  }
  record.json.append(block_.substr(0, count));
  Advance(count);
  return absl::OkStatus();
}

absl::Status RecordReader::TakeLine(RawRecord& record) {
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const bool more, Fill());
    std::string_view line = block_.substr(0, block_.find('\n'));
    line = line.substr(0, line.find('\r'));
    ABSL_RETURN_IF_ERROR(Take(line.size(), record));
    if (!more || !block_.empty()) return absl::OkStatus();
  }
}

// Takes up to the brace that closes the first. The parser finds what is wrong in between.
absl::Status RecordReader::TakeObject(RawRecord& record) {
  if (!block_.starts_with('{')) return At(line_, "expected a record, which starts with {");
  int64_t depth = 0;
  bool quoted = false;
  bool escaped = false;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const bool more, Fill());
    if (!more) return absl::OkStatus();
    for (size_t i = 0; i < block_.size(); ++i) {
      const char c = block_[i];
      if (escaped) {
        escaped = false;
      } else if (quoted) {
        if (c == '\n') return Take(i + 1, record);
        escaped = c == '\\';
        quoted = c != '"';
      } else if (c == '"') {
        quoted = true;
      } else if (c == '{') {
        ++depth;
      } else if (c == '}' && --depth == 0) {
        return Take(i + 1, record);
      }
    }
    ABSL_RETURN_IF_ERROR(Take(block_.size(), record));
  }
}

// Moves to the array's next element, and returns whether there is one.
absl::StatusOr<bool> RecordReader::FindInArray() {
  ABSL_ASSIGN_OR_RETURN(bool more, SkipSpace());
  if (more && records_ > 0 && !block_.starts_with(']')) {
    if (!block_.starts_with(',')) return At(line_, "expected a comma or ] after a record");
    Advance(1);
    ABSL_ASSIGN_OR_RETURN(more, SkipSpace());
  }
  if (!more) return At(line_, "the array of records has no closing ], so the file is cut off");
  if (!block_.starts_with(']')) return true;
  Advance(1);
  form_ = Form::kAfterArray;
  ABSL_ASSIGN_OR_RETURN(more, SkipSpace());
  if (!more) return false;
  return At(line_,
            "more follows the array of records. Write one array, or one object on each line, such "
            "as {\"messages\": [...]}");
}

absl::StatusOr<std::optional<RawRecord>> RecordReader::Next() {
  ABSL_ASSIGN_OR_RETURN(bool more, SkipSpace());
  if (form_ == Form::kUnknown) {
    form_ = block_.starts_with('[')  ? Form::kArray
            : StartsIndented(block_) ? Form::kIndented
                                     : Form::kLines;
    if (form_ == Form::kArray) Advance(1);
  }
  if (form_ == Form::kArray) {
    ABSL_ASSIGN_OR_RETURN(more, FindInArray());
  }
  if (!more) return std::nullopt;
  RawRecord record = {.line = line_};
  ABSL_RETURN_IF_ERROR(form_ == Form::kLines ? TakeLine(record) : TakeObject(record));
  ++records_;
  return record;
}

}  // namespace baton::lm::internal
