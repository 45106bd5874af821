// Bytes that can be read at any offset from many threads: a file, memory, or part of either.
#ifndef BATON_SERIALIZATION_INTERNAL_SOURCE_H_
#define BATON_SERIALIZATION_INTERNAL_SOURCE_H_

#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::serialization::internal {

static_assert(std::endian::native == std::endian::little, "the readers need a little-endian host");

template <typename T>
T LoadLittle(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

class Source {
 public:
  explicit Source(int64_t size) : size_(size) {}
  virtual ~Source() = default;

  int64_t size() const { return size_; }

  // The source's name in errors, which starts with the file's path.
  virtual std::string name() const = 0;

  // Whether going back costs as much as reading from the start.
  virtual bool sequential() const { return false; }

  // Fills `out`, on up to `threads` threads. A range outside the source is a data-loss error.
  absl::Status Read(int64_t offset, std::span<char> out, int threads = 1) const;
  absl::StatusOr<std::string> ReadString(int64_t offset, int64_t length) const;

  // Reads everything in bounded memory, telling `advance` the size of each piece.
  absl::Status Scan(absl::FunctionRef<void(int64_t)> advance) const;

  // Completes and checks the source's checksum, if it has one, by reading whatever that still
  // needs.
  virtual absl::Status FinishCheck() const { return absl::OkStatus(); }

  // A private, writable mapping of a range inside the source, or null if there can be none.
  virtual std::shared_ptr<char> Map(int64_t /*offset*/, int64_t /*length*/) const {
    return nullptr;
  }

  // A data-loss error that names this source.
  absl::Status Damaged(std::string_view cause) const;

 private:
  // Implements `Read` for a range that is inside the source, and not empty.
  virtual absl::Status ReadInside(int64_t offset, std::span<char> out, int threads) const = 0;

  int64_t size_;
};

using SourcePtr = std::shared_ptr<const Source>;

// Opens a file. Without `keep_open`, each read opens it anew, so that thousands of sources need no
// descriptors.
absl::StatusOr<SourcePtr> FileSource(const std::filesystem::path& path, bool keep_open = true);

// Views `bytes`, which `owner` keeps alive.
SourcePtr MemorySource(std::string name, std::string_view bytes, std::shared_ptr<const void> owner);

// Views a range of `whole`, which must contain it.
SourcePtr RangeSource(SourcePtr whole, int64_t offset, int64_t length);

inline bool Contains(int64_t size, int64_t offset, int64_t length) {
  return offset >= 0 && length >= 0 && offset <= size && length <= size - offset;
}

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_SOURCE_H_
