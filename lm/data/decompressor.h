// The contents of a gzip, zstd or plain file, a block at a time.
//
//   Decompressor contents(file->bytes());
//   ABSL_ASSIGN_OR_RETURN(const std::string_view block, contents.Next());
#ifndef BATON_LM_DATA_DECOMPRESSOR_H_
#define BATON_LM_DATA_DECOMPRESSOR_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

// Whether `bytes` start with the magic number of gzip or zstd.
bool IsCompressed(std::string_view bytes);

// Reads every member of a gzip file and every frame of a zstd one.
class Decompressor {
 public:
  static constexpr size_t kBlock = size_t{1} << 16;

  // `bytes` are the file as it is stored, and must outlive this object.
  explicit Decompressor(std::string_view bytes);
  ~Decompressor();

  // Returns the next `kBlock` bytes of the contents, or fewer only at the end. They are valid until
  // the next call. A damaged or truncated file gives `DataLoss`, with a message that is worded to
  // follow the file's name.
  absl::StatusOr<std::string_view> Next();

  // How many bytes of the stored file have been read.
  size_t consumed() const { return size_ - rest_.size(); }

 private:
  struct Codec;

  size_t size_;
  std::string_view rest_;
  std::unique_ptr<Codec> codec_;  // Null for a plain file.
  std::string block_;
  bool within_frame_ = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_DECOMPRESSOR_H_
