// The formats that Baton writes, and what to do about values that a format cannot hold.
//
//   absl::Status saved = Save(state, "weights", {.format = Format::kSafetensors, .lossy = true});
#ifndef BATON_SERIALIZATION_SAVE_OPTIONS_H_
#define BATON_SERIALIZATION_SAVE_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace baton::serialization {

enum class Format : uint8_t {
  // A `torch.save` file. Holds every plain value and kind of tensor, and keeps shared storages.
  kTorch,
  // A safetensors file. Holds only dense tensors, under their dotted names.
  kSafetensors,
  // A `torch.distributed.checkpoint` folder. Holds what kTorch does, but keys become strings.
  kDcp,
};

struct SaveOptions {
  // Default: kSafetensors for a path that ends in ".safetensors", and otherwise kTorch.
  std::optional<Format> format;
  // The `__metadata__` of a safetensors file, to which "format": "pt" is added unless that key is
  // given. Must be empty for other formats.
  std::map<std::string, std::string> metadata;
  // Whether to go on when the format cannot hold a value, writing the nearest thing that it can
  // (an object's attributes as a dict, a sparse tensor as a dense one) or else leaving it out.
  // Otherwise such a value is an error, and nothing is written.
  bool lossy = false;
  // Called, before the writing starts, with a description of each thing that will not read back as
  // it was. That covers what `lossy` permits, and also changes of form, such as a NumPy array that
  // becomes a tensor.
  std::function<void(const std::string& change)> on_change;
  // Called with the number of bytes of tensor data written so far. An error stops the save.
  std::function<absl::Status(int64_t bytes)> on_progress;
};

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_SAVE_OPTIONS_H_
