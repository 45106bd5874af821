// Writes checkpoints that Python opens, with `weights_only=True` and `mmap=True` too.
//
//   Value state = Value::Dict({{"model", StateOf(*model)}, {"step", 7}});
//   absl::Status saved = Save(state, "run/last.pt");
//   saved = Save(state, "run/step-7", {.format = Format::kDcp});
#ifndef BATON_SERIALIZATION_SAVE_H_
#define BATON_SERIALIZATION_SAVE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "baton/serialization/save_options.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

// Streams each dense tensor in blocks, from memory, any device or another file, so `value` may be
// larger than memory. Creates the folders above `path`. A checkpoint already at `path` stays whole
// until the new one is complete and synced to disk, and may be the one that `value` came from.
//
// Errors: invalid argument, listing what the format cannot hold; those of reading and writing.
absl::Status Save(const Value& value, const std::filesystem::path& path,
                  const SaveOptions& options = {});

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_SAVE_H_
