// Loads a checkpoint's tensors into a module or named tensors, and collects theirs for saving.
//
//   absl::StatusOr<Value> checkpoint = Open("model.safetensors");
//   absl::StatusOr<LoadReport> report = Load(*checkpoint, *model);
//   absl::Status saved = Save(StateOf(*model), "model.pt");
#ifndef BATON_SERIALIZATION_LOAD_H_
#define BATON_SERIALIZATION_LOAD_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/module/state.h"
#include "baton/module/values.h"
#include "baton/serialization/key_map.h"
#include "baton/serialization/stateful.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

struct LoadOptions {
  // Whether missing and unexpected keys are errors.
  bool strict = true;
  // Lets a strict load take part of a file, as a rank that holds only some layers does.
  bool allow_unexpected = false;
  KeyMap keys;
  // Skips mis-shaped tensors, such as a head for other classes. As in PyTorch, they are otherwise
  // an error even without `strict`.
  bool allow_misshapen = false;
};

// Lists keys as the file has them.
struct LoadReport {
  struct Misshapen {
    std::string key;
    std::vector<int64_t> found;  // After `KeyMap::on_load`.
    std::vector<int64_t> wanted;
  };

  std::vector<std::string> loaded;
  std::vector<std::string> missing;  // Not a tied tensor that loads under another of its names.
  std::vector<std::string> unexpected;
  std::vector<Misshapen> misshapen;

  // A line for each kind of fault, with at most `max_keys` keys each.
  std::string ToString(size_t max_keys = SIZE_MAX) const;
};

// Copies the tensors of `Flatten(source)` into those of the same name, in parallel, converting
// dtype and device. If `options` forbid a fault, nothing is changed, and a failed-precondition
// error lists every fault. Only damage to the data itself can stop a load halfway.
absl::StatusOr<LoadReport> Load(const Value& source, const module::NamedTensors& into,
                                const LoadOptions& options = {});
// Into the parameters and buffers of a `torch::nn::Module` or a `module::Stack`.
absl::StatusOr<LoadReport> Load(const Value& source, const module::ModelView& into,
                                const LoadOptions& options = {});

// The report that `Load` would make, whatever its faults, without loading.
absl::StatusOr<LoadReport> CheckLoad(const Value& source, const module::NamedTensors& into,
                                     const KeyMap& keys = {});
absl::StatusOr<LoadReport> CheckLoad(const Value& source, const module::ModelView& into,
                                     const KeyMap& keys = {});

// Python's `state_dict()`: a flat dict that refers to the tensors, without copying them. Throws
// std::invalid_argument where `MapKeys` would fail.
Value StateOf(const module::NamedTensors& tensors, const KeyMap& keys = {});
Value StateOf(const module::ModelView& model, const KeyMap& keys = {});

// A module as an entry of a `StateMap`. The module must outlive it.
class StatefulModule final : public Stateful {
 public:
  explicit StatefulModule(torch::nn::Module& module, LoadOptions options = {})
      : module_(module), options_(std::move(options)) {}

  absl::StatusOr<Value> SaveState() const override;
  absl::Status LoadState(const Value& state) override;

 private:
  torch::nn::Module& module_;
  LoadOptions options_;
};

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_LOAD_H_
