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

// Writes `value` to `path`, and creates the folders above it. Streams each dense tensor in blocks,
// from memory, any device or another file, so `value` may be larger than memory. A checkpoint
// already at `path` stays whole until the new one is complete and synced to disk, and may be the
// one that `value` came from. Unless `options.format` is set, a path that ends in ".safetensors"
// gets that format, and any other gets that of `torch.save`.
//
// Errors, besides those of reading the tensors, of writing and of `options.on_progress`:
// - InvalidArgument: the format cannot hold some values, which are listed; `path` is empty; or
//   `options.metadata` is set for a format other than safetensors.
// - FailedPrecondition: the file would replace something that is not an ordinary file, or the DCP
//   folder already has a `meta.pt`, which readers would merge into the new checkpoint.
absl::Status Save(const Value& value, const std::filesystem::path& path,
                  const SaveOptions& options = {});

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_SAVE_H_
