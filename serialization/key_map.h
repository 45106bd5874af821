// Maps a program's tensors to a file's, for files that name them or lay them out differently.
//
//   const auto transpose = [](const std::string& name, const at::Tensor& tensor) {
//     return name.ends_with("proj.weight") ? tensor.t() : tensor;
//   };
//   const KeyMap keys = {.key = [](const std::string& name) { return "transformer." + name; },
//                        .on_load = transpose,
//                        .on_save = transpose};
//   absl::StatusOr<LoadReport> report = Load(checkpoint, *model, {.keys = keys});
#ifndef BATON_SERIALIZATION_KEY_MAP_H_
#define BATON_SERIALIZATION_KEY_MAP_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

// A "name" is what the program calls a tensor, and a "key" is what the file calls it. Every member
// is optional.
struct KeyMap {
  // Converts one tensor. It is called first with a meta tensor, to learn the result's shape and
  // dtype without reading. Unless it returns that tensor unchanged, it is called again with a copy
  // of the data on the CPU. If it fails on the meta tensor, or the tensor is not dense, the first
  // call gets real data too. It may throw, and may run on several threads at once.
  using Transform = std::function<at::Tensor(const std::string& name, const at::Tensor& tensor)>;

  // Returns the key for a name. Default: the name itself. An empty key leaves the tensor out of
  // both loading and saving. Names with the same key are tied: each loads from that key, and the
  // first is saved under it.
  std::function<std::string(const std::string& name)> key;
  // Converts the file's tensor to the program's.
  Transform on_load;
  // Converts the program's tensor to the file's.
  Transform on_save;
  // Returns true for keys that must never be reported as unexpected.
  std::function<bool(const std::string& key)> ignore;
  // Rounds dense floating-point data that is loaded into a tensor of another dtype, unless that
  // dtype is wider. It is called after `on_load`, on the CPU. A file's tensor comes in blocks, so
  // it must treat all elements alike. It must not change `block`, which may be the source's own
  // memory. It may throw, and may run on several threads at once. Default: `Tensor::to`.
  std::function<at::Tensor(const at::Tensor& block, at::ScalarType dtype)> cast = {};
};

// Returns the tensors of `Flatten(state)` as one flat dict, renamed by `keys.key` and transformed
// by `keys.on_save`. Each transform runs on the data only when its tensor is read, so `Save`
// streams the result with one tensor in memory at a time. The result keeps a copy of
// `keys.on_save`.
//
// Returns InvalidArgument if tensors of different shapes get the same key or a transform returns an
// undefined tensor, and Internal if a function in `keys` throws.
absl::StatusOr<Value> MapKeys(const Value& state, const KeyMap& keys);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_KEY_MAP_H_
