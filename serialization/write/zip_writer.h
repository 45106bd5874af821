// Streams an uncompressed zip archive, with each record's data aligned for memory mapping.
//
//   ZipWriter zip(output);
//   ABSL_RETURN_IF_ERROR(zip.Add("archive/version", "3\n"));
//   ABSL_RETURN_IF_ERROR(zip.Finish());
#ifndef BATON_SERIALIZATION_WRITE_ZIP_WRITER_H_
#define BATON_SERIALIZATION_WRITE_ZIP_WRITER_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "baton/serialization/write/output.h"

namespace baton::serialization::internal {

// The archive starts at the output's present size, and its offsets count from there, so one file
// can hold several. Nothing in it depends on the time: equal records give equal bytes.
class ZipWriter {
 public:
  static constexpr int kAlignment = 64;

  explicit ZipWriter(Output& output) : output_(output), start_(output.size()) {}

  // One record: `Begin`, then `Append` until exactly `size` bytes are written, then `End`.
  absl::Status Begin(std::string_view name, int64_t size);
  absl::Status Append(std::string_view bytes);
  absl::Status End();

  absl::Status Add(std::string_view name, std::string_view contents);

  // Writes the central directory.
  absl::Status Finish();

  // A checksum of the names, sizes and contents of the records so far.
  uint32_t Digest() const;

 private:
  struct Record {
    std::string name;
    int64_t offset = 0;
    int64_t size = 0;
    int64_t written = 0;
    uint32_t crc = 0;
  };

  int64_t position() const { return output_.size() - start_; }

  Output& output_;
  int64_t start_;
  Record record_;
  std::string directory_;
  int64_t records_ = 0;
};

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_ZIP_WRITER_H_
