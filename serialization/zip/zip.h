// Reads zip archives: Zip64, stored and deflated records, and CRCs. Needs no LibTorch.
//
//   ABSL_ASSIGN_OR_RETURN(auto archive, zip::Archive::Open(file, options));
//   if (const zip::Entry* entry = archive->Find("archive/data.pkl")) Use(archive->Record(*entry));
//
// Opening reads the central directory alone; a record's local header waits for its first read.
#ifndef BATON_SERIALIZATION_ZIP_ZIP_H_
#define BATON_SERIALIZATION_ZIP_ZIP_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/open_options.h"

namespace baton::serialization::zip {

struct Entry {
  std::string_view name;
  int64_t header_offset;
  int64_t stored_size;
  int64_t size;
  uint32_t crc;  // PyTorch writes 0 when it computed none.
  bool deflated;
};

class Archive : public std::enable_shared_from_this<Archive> {
 public:
  static absl::StatusOr<std::shared_ptr<const Archive>> Open(internal::SourcePtr file,
                                                             const OpenOptions& options);

  Archive();
  ~Archive();

  std::span<const Entry> entries() const { return entries_; }
  const Entry* Find(std::string_view name) const;

  // Returns the contents of one of `entries`, as the same source each time. With `check_crc`, the
  // read that completes the record, at once or front to back, fails if the CRC differs.
  internal::SourcePtr Record(const Entry& entry) const;

  const internal::SourcePtr& file() const { return file_; }

 private:
  class RecordSource;

  // Hashes and compares entries by name.
  struct ByName {
    using is_transparent = void;
    static std::string_view Name(std::string_view name) { return name; }
    static std::string_view Name(const Entry* entry) { return entry->name; }
    size_t operator()(const auto& key) const { return absl::HashOf(Name(key)); }
    bool operator()(const auto& a, const auto& b) const { return Name(a) == Name(b); }
  };

  absl::Status ParseDirectory(int64_t count, int64_t data_end, const OpenOptions& options);

  internal::SourcePtr file_;
  bool check_crc_ = true;
  std::string directory_;
  std::vector<Entry> entries_;
  std::vector<RecordSource> records_;  // One for each entry.
  absl::flat_hash_set<const Entry*, ByName, ByName> by_name_;
};

}  // namespace baton::serialization::zip

#endif  // BATON_SERIALIZATION_ZIP_ZIP_H_
