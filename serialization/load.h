// Loads a checkpoint's tensors into a module or into named tensors, and collects a model's tensors
// for saving.
//
//   ABSL_ASSIGN_OR_RETURN(const Value checkpoint, Open("model.safetensors"));
//   ABSL_ASSIGN_OR_RETURN(const LoadReport report, Load(checkpoint, *model));
//   ABSL_RETURN_IF_ERROR(Save(StateOf(*model), "model.pt"));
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
  // Allows unexpected keys even with `strict`, so that a load can take part of a file, as a rank
  // that holds only some layers does.
  bool allow_unexpected = false;
  // How the file's keys and tensors map to the program's.
  KeyMap keys;
  // Skips tensors of the wrong shape, such as a head for another set of classes. As in PyTorch,
  // they are otherwise an error even without `strict`.
  bool allow_misshapen = false;
};

// What a load matched and what it did not. Keys are spelled as in the file.
struct LoadReport {
  struct Misshapen {
    std::string key;
    std::vector<int64_t> found;  // The file's shape, after `KeyMap::on_load`.
    std::vector<int64_t> wanted;
  };

  std::vector<std::string> loaded;
  // The keys that the program wants and the file lacks. A tied tensor that loads under another of
  // its names is not missing.
  std::vector<std::string> missing;
  // The keys that the file has and the program does not want.
  std::vector<std::string> unexpected;
  std::vector<Misshapen> misshapen;

  // Returns a line for each kind of fault, with at most `max_keys` keys each, or "" if there are no
  // faults.
  std::string ToString(size_t max_keys = SIZE_MAX) const;
};

// Copies the tensors of `Flatten(source)` into the tensors of the same name in `into`, converting
// dtype and device. If all of `into` is on the CPU, they are read in parallel. Where this rank
// holds only a part of a tensor, `source` must have the whole, and that part is copied.
//
// These errors are found before anything is changed:
// - FailedPrecondition, listing every fault, if there are missing, unexpected or misshapen keys
//   that `options` do not allow.
// - FailedPrecondition if a wanted key names two tensors of `source`, or a meta tensor.
// - InvalidArgument if a tensor of `into` is meta, sparse or quantized.
//
// Only a failure to read or transform the data itself, such as DataLoss, can stop a load halfway.
absl::StatusOr<LoadReport> Load(const Value& source, const module::NamedTensors& into,
                                const LoadOptions& options = {});
// Loads into the parameters and buffers of a `torch::nn::Module` or a `module::Stack`.
absl::StatusOr<LoadReport> Load(const Value& source, const module::ModelView& into,
                                const LoadOptions& options = {});

// Returns the report that `Load` would make, without loading. Missing, unexpected and misshapen
// keys are only reported. The other errors that `Load` finds beforehand are errors here too.
absl::StatusOr<LoadReport> CheckLoad(const Value& source, const module::NamedTensors& into,
                                     const KeyMap& keys = {});
absl::StatusOr<LoadReport> CheckLoad(const Value& source, const module::ModelView& into,
                                     const KeyMap& keys = {});

// Like Python's `state_dict()`: returns a flat dict that refers to the tensors, without copying
// them. Throws std::invalid_argument where `MapKeys` would fail, or if this rank holds only a part
// of a tensor.
Value StateOf(const module::NamedTensors& tensors, const KeyMap& keys = {});
Value StateOf(const module::ModelView& model, const KeyMap& keys = {});

// Adapts a module to be an entry of a `StateMap`, through `StateOf` and `Load`. `options.keys`
// applies to both. The module must outlive this object.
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
