#include "baton/examples/classifier/snapshot.h"

#include <stdexcept>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton::classifier {
namespace {

using serialization::Value;

const Value& At(const Value& file, const char* key) {
  if (const Value* value = file.Find(key)) return *value;
  throw std::invalid_argument(absl::StrCat("it has no '", key, "', so it is not a classifier's"));
}

absl::StatusOr<Snapshot> Read(const Value& file, const std::string& settings,
                              torch::nn::Module& model) {
  if (At(file, "settings") != Value(settings)) {
    return absl::FailedPreconditionError(absl::StrCat("it is from ",
                                                      At(file, "settings").ToString(), ", not '",
                                                      settings, "'; use another --out"));
  }
  Snapshot snapshot{.settings = settings,
                    .step = At(file, "step").as_int(),
                    .position = {.epochs = At(file, "epochs").as_int(),
                                 .iterations = At(file, "iterations").as_int(),
                                 .training_batches = At(file, "training_batches").as_int(),
                                 .validation_batches = At(file, "validation_batches").as_int()}};
  ABSL_RETURN_IF_ERROR(serialization::Load(At(file, "model"), model).status());
  for (const serialization::FlatTensor& named : Flatten(At(file, "optimizer"))) {
    ABSL_ASSIGN_OR_RETURN(const at::Tensor tensor, named.tensor.Materialize());
    snapshot.optimizer.insert(named.name, tensor);
  }
  return snapshot;
}

}  // namespace

absl::Status Save(const Snapshot& snapshot, const torch::nn::Module& model,
                  const std::filesystem::path& path) {
  return serialization::Save(
      Value::Dict({{"settings", snapshot.settings},
                   {"step", snapshot.step},
                   {"epochs", snapshot.position.epochs},
                   {"iterations", snapshot.position.iterations},
                   {"training_batches", snapshot.position.training_batches},
                   {"validation_batches", snapshot.position.validation_batches},
                   {"model", serialization::StateOf(model)},
                   {"optimizer", serialization::StateOf(snapshot.optimizer)}}),
      path);
}

absl::StatusOr<Snapshot> Restore(const std::filesystem::path& path, const std::string& settings,
                                 torch::nn::Module& model) {
  const absl::StatusOr<Value> file = serialization::Open(path);
  if (absl::IsNotFound(file.status())) return Snapshot{.settings = settings};
  ABSL_RETURN_IF_ERROR(file.status());
  absl::StatusOr<Snapshot> snapshot = base::Catching([&] { return Read(*file, settings, model); });
  ABSL_RETURN_IF_ERROR(base::Within("cannot resume from " + path.string(), snapshot.status()));
  return snapshot;
}

}  // namespace baton::classifier
