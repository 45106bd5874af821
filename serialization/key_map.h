// How a program's tensors relate to a file's, for files that name or lay them out differently.
//
//   const auto transpose = [](const std::string& name, const at::Tensor& tensor) {
//     return name.ends_with("proj.weight") ? tensor.t() : tensor;
//   };
//   const KeyMap keys = {.key = [](const std::string& name) { return "transformer." + name; },
//                        .on_load = transpose,
//                        .on_save = transpose};
#ifndef BATON_SERIALIZATION_KEY_MAP_H_
#define BATON_SERIALIZATION_KEY_MAP_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

// A "name" is the program's and a "key" the file's. Every member is optional.
struct KeyMap {
  // Called first with a meta tensor, to learn the result's shape and dtype without reading, and
  // then, unless it returned that tensor unchanged, with a copy of the data on the CPU. It may
  // throw, and may run on several threads at once.
  using Transform = std::function<at::Tensor(const std::string& name, const at::Tensor& tensor)>;

  // Default: the name itself. An empty key leaves the tensor out of both loading and saving.
  // Names with one key are tied: each loads from it, and the first is saved.
  std::function<std::string(const std::string& name)> key;
  // From the file's tensor to the program's.
  Transform on_load;
  // From the program's tensor to the file's.
  Transform on_save;
  // Keys that are never reported as unexpected.
  std::function<bool(const std::string& key)> ignore;
};

// The tensors of `Flatten(state)` as one flat dict, renamed by `keys.key` and transformed by
// `keys.on_save`. Each transform runs only when its tensor is read, so `Save` streams the result
// with one tensor in memory at a time. The result keeps a copy of `keys.on_save`.
absl::StatusOr<Value> MapKeys(const Value& state, const KeyMap& keys);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_KEY_MAP_H_
