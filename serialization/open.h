// Opens any PyTorch checkpoint without reading its tensors or running anything that it names.
//
//   absl::StatusOr<Value> checkpoint = Open("epoch=3.ckpt");
//   if (!checkpoint.ok()) return checkpoint.status();
//   for (const FlatTensor& named : Flatten(*checkpoint)) std::cout << named.name << named.tensor;
#ifndef BATON_SERIALIZATION_OPEN_H_
#define BATON_SERIALIZATION_OPEN_H_

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/serialization/open_options.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

// Opens the checkpoint at `path` as a tree of values with lazy tensors. Detects the format by
// content:
// - a `torch.save` file, zip or legacy, which includes Lightning's `.ckpt`;
// - a TorchScript or C++ `torch::save` archive, as an object whose attributes are its tensors;
// - a safetensors file, as a dict;
// - a `torch.export` program, `.pt2`, as its state dict;
// - a Hugging Face folder, single or sharded, or its `*.index.json`, as one dict;
// - a `torch.distributed.checkpoint` (DCP) folder, nested as it was saved, with Fabric's `meta.pt`.
//
// Errors name the file, and include:
// - NotFound: the path, or a shard that it needs, does not exist.
// - InvalidArgument: it is not a checkpoint.
// - DataLoss: it is truncated, corrupt or inconsistent.
// - ResourceExhausted: it passes a limit of `options`.
// - Unimplemented: it uses an unknown dtype or compression, or is encrypted.
//
// The tensors of a single file keep it open, so it may be replaced or removed meanwhile. The many
// files of a DCP folder are opened as they are read, and a read returns DataLoss if one has changed
// since `Open`.
absl::StatusOr<Value> Open(const std::filesystem::path& path, const OpenOptions& options = {});

// Opens `path` and reads all of it in bounded memory, checking every CRC whatever `options` say.
// `progress` gets the bytes done and their total, from one thread at a time. Returns the errors of
// `Open`, and DataLoss if any data is damaged.
absl::Status Verify(
    const std::filesystem::path& path, const OpenOptions& options = {},
    absl::FunctionRef<void(int64_t done, int64_t total)> progress = [](int64_t, int64_t) {});

// Reads every tensor of `Flatten(root)` in parallel, and returns them in that order. Tensors that
// shared a storage in the file still do, with their strides and offsets. `options.dtype` applies
// to floating-point tensors only, as in Module::to. A meta tensor comes back as a meta tensor.
// Fails as the reads of a `LazyTensor` do.
absl::StatusOr<std::vector<at::Tensor>> MaterializeTensors(const Value& root,
                                                           const ReadOptions& options = {});

// Like `MaterializeTensors`, but returns a tree like `root` that no longer needs its files.
// `LazyTensor::in_memory` gives each tensor.
absl::StatusOr<Value> Materialize(const Value& root, const ReadOptions& options = {});

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_OPEN_H_
