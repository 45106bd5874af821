// What the readers share during one `Open`, so that its limits hold over all its files together.
#ifndef BATON_SERIALIZATION_READ_CONTEXT_H_
#define BATON_SERIALIZATION_READ_CONTEXT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/open_options.h"

namespace baton::serialization::internal {

struct Context {
  // Counts `bytes` that `source` makes the reader hold in memory, and returns ResourceExhausted if
  // the total would pass `max_metadata_bytes`.
  absl::Status Hold(const Source& source, int64_t bytes) {
    if (bytes > options.max_metadata_bytes - held_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat(source.name(), ": opening it needs more than ", "the limit of ",
                       options.max_metadata_bytes, " bytes (max_metadata_bytes)"));
    }
    held_bytes += bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> ReadAll(const Source& source) {
    if (absl::Status held = Hold(source, source.size()); !held.ok()) return held;
    return source.ReadString(0, source.size());
  }

  OpenOptions options;
  // If set, receives everything that a full verification reads.
  std::vector<SourcePtr>* to_verify = nullptr;
  int64_t objects = 0;
  int64_t held_bytes = 0;
};

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_CONTEXT_H_
