#include "baton/serialization/write/zip_writer.h"

#include <libdeflate.h>

#include <algorithm>
#include <initializer_list>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::serialization::internal {
namespace {

// A 32-bit field with this value says that the real one is in the zip64 extra field.
constexpr int64_t kInZip64 = 0xFFFFFFFF;
constexpr int64_t kVersion = 45;                  // The first with zip64.
constexpr int64_t kFlags = (1 << 3) | (1 << 11);  // The CRC follows the data; names are UTF-8.
constexpr int64_t kStored = 0;
constexpr int64_t kEpoch = 0x21 << 16;  // Midnight on 1 January 1980.
constexpr int64_t kZip64Field = 1;
constexpr int64_t kPaddingField = 'F' | ('B' << 8);  // As PyTorch names it.
constexpr int64_t kLocalHeaderBytes = 30;

struct Field {
  int64_t value;
  int width;
};

std::string Pack(std::initializer_list<Field> fields) {
  std::string bytes;
  for (const Field& field : fields) AppendLittleEndian(bytes, field.value, field.width);
  return bytes;
}

}  // namespace

absl::Status ZipWriter::Begin(std::string_view name, int64_t size) {
  record_ = {.name = std::string(name), .offset = position(), .size = size};
  std::string extra;
  // This field tells a streaming reader that the sizes after the data are 64 bits wide.
  if (size >= kInZip64) extra = Pack({{kZip64Field, 2}, {16, 2}, {0, 8}, {0, 8}});
  const int64_t unpadded =
      position() + kLocalHeaderBytes + std::ssize(name) + std::ssize(extra) + 4;
  const int64_t padding = (kAlignment - unpadded % kAlignment) % kAlignment;
  absl::StrAppend(&extra, Pack({{kPaddingField, 2}, {padding, 2}}), std::string(padding, 'Z'));
  const std::string header = Pack({{0x04034B50, 4},
                                   {kVersion, 2},
                                   {kFlags, 2},
                                   {kStored, 2},
                                   {kEpoch, 4},
                                   {0, 4},
                                   {0, 8},
                                   {std::ssize(name), 2},
                                   {std::ssize(extra), 2}});
  return output_.Append(absl::StrCat(header, name, extra));
}

absl::Status ZipWriter::Append(std::string_view bytes) {
  // Given a null pointer, libdeflate would start the CRC again.
  if (bytes.empty()) return absl::OkStatus();
  record_.crc = libdeflate_crc32(record_.crc, bytes.data(), bytes.size());
  record_.written += std::ssize(bytes);
  return output_.Append(bytes);
}

absl::Status ZipWriter::End() {
  const auto& [name, offset, size, written, crc] = record_;
  if (written != size) {
    return absl::InternalError(absl::StrCat(name, " has ", written, " bytes instead of ", size));
  }
  std::string extra;
  if (size >= kInZip64) extra += Pack({{size, 8}, {size, 8}});
  if (offset >= kInZip64) extra += Pack({{offset, 8}});
  if (!extra.empty()) extra.insert(0, Pack({{kZip64Field, 2}, {std::ssize(extra), 2}}));
  const int64_t short_size = std::min(size, kInZip64);
  const std::string entry = Pack({{0x02014B50, 4},
                                  {kVersion, 2},
                                  {kVersion, 2},
                                  {kFlags, 2},
                                  {kStored, 2},
                                  {kEpoch, 4},
                                  {crc, 4},
                                  {short_size, 4},
                                  {short_size, 4},
                                  {std::ssize(name), 2},
                                  {std::ssize(extra), 2},
                                  {0, 2},
                                  {0, 2},
                                  {0, 2},
                                  {0, 4},
                                  {std::min(offset, kInZip64), 4}});
  absl::StrAppend(&directory_, entry, name, extra);
  ++records_;
  const int width = size >= kInZip64 ? 8 : 4;
  return output_.Append(Pack({{0x08074B50, 4}, {crc, 4}, {size, width}, {size, width}}));
}

absl::Status ZipWriter::Add(std::string_view name, std::string_view contents) {
  ABSL_RETURN_IF_ERROR(Begin(name, std::ssize(contents)));
  ABSL_RETURN_IF_ERROR(Append(contents));
  return End();
}

uint32_t ZipWriter::Digest() const {
  return libdeflate_crc32(0, directory_.data(), directory_.size());
}

absl::Status ZipWriter::Finish() {
  const int64_t offset = position();
  const int64_t size = std::ssize(directory_);
  const int64_t short_count = std::min<int64_t>(records_, 0xFFFF);
  ABSL_RETURN_IF_ERROR(output_.Append(directory_));
  const std::string zip64_end = Pack({{0x06064B50, 4},
                                      {44, 8},
                                      {kVersion, 2},
                                      {kVersion, 2},
                                      {0, 4},
                                      {0, 4},
                                      {records_, 8},
                                      {records_, 8},
                                      {size, 8},
                                      {offset, 8}});
  const std::string locator = Pack({{0x07064B50, 4}, {0, 4}, {offset + size, 8}, {1, 4}});
  const std::string end = Pack({{0x06054B50, 4},
                                {0, 2},
                                {0, 2},
                                {short_count, 2},
                                {short_count, 2},
                                {std::min(size, kInZip64), 4},
                                {std::min(offset, kInZip64), 4},
                                {0, 2}});
  return output_.Append(absl::StrCat(zip64_end, locator, end));
}

}  // namespace baton::serialization::internal
