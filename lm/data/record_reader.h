// Cuts a file of JSON records into the text of each, without parsing it.
//
//   RecordReader reader(file->bytes());
//   ABSL_ASSIGN_OR_RETURN(const std::optional<RawRecord> record, reader.Next());
//
// The file is plain, gzip or zstd. It has a record on each line, or one array of records, or
// indented records one after another.
#ifndef BATON_LM_DATA_RECORD_READER_H_
#define BATON_LM_DATA_RECORD_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/data/decompressor.h"

namespace baton::lm::internal {

inline constexpr size_t kLongestRecord = size_t{64} << 20;

struct RawRecord {
  std::string json;
  int64_t line = 0;  // The line on which the record starts, counting from 1.
};

class RecordReader {
 public:
  // `bytes` are the file as it is stored, and must outlive this object.
  explicit RecordReader(std::string_view bytes) : contents_(bytes) {}

  // Returns the next record, or nothing at the end. An error message is worded to follow the file's
  // name.
  absl::StatusOr<std::optional<RawRecord>> Next();

  // How many bytes of the stored file have been read.
  size_t consumed() const { return contents_.consumed(); }

 private:
  enum class Form { kUnknown, kLines, kIndented, kArray, kAfterArray };

  // `Fill` and `SkipSpace` refill `block_` as needed, and return false at the end of the file.
  absl::StatusOr<bool> Fill();
  absl::StatusOr<bool> SkipSpace();

  void Advance(size_t count);
  absl::Status Take(size_t count, RawRecord& record);
  absl::Status TakeLine(RawRecord& record);
  absl::Status TakeObject(RawRecord& record);
  absl::StatusOr<bool> FindInArray();

  Decompressor contents_;
  std::string_view block_;
  Form form_ = Form::kUnknown;
  int64_t line_ = 1;
  int64_t records_ = 0;
  bool after_return_ = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_RECORD_READER_H_
