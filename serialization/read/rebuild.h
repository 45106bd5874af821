// Recognises the calls with which PyTorch pickles its tensors, and describes the tensors.
#ifndef BATON_SERIALIZATION_READ_REBUILD_H_
#define BATON_SERIALIZATION_READ_REBUILD_H_

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/pickle/pickle.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// The persistent id ('storage', class, key, location, numel[, view]).
struct StorageId {
  c10::ScalarType dtype;
  std::string_view key;
  std::string_view device;
  int64_t bytes = 0;        // Of the whole storage.
  int64_t view_offset = 0;  // In elements, as is `view_size`.
  int64_t view_size = 0;
};

// Returns nothing if `persistent` is not the id of a storage.
absl::StatusOr<std::optional<StorageId>> ParseStorageId(const pickle::Graph& graph,
                                                        pickle::Ref persistent);

using StorageLoader = absl::FunctionRef<absl::StatusOr<Stored>(const StorageId&)>;

struct Rebuilder {
  // The storage that `persistent` names, as a tensor of one dimension.
  absl::StatusOr<Value> Storage(pickle::Ref persistent) const;

  const pickle::Graph& graph;
  std::string_view file;
  StorageLoader load;
  absl::FunctionRef<absl::StatusOr<Value>(pickle::Ref)> convert;
};

// `function(*arguments)`, which is then given `state`.
struct Call {
  std::string_view function;
  std::span<const pickle::Ref> arguments;
  pickle::Ref state = pickle::kNoneRef;
};

using TensorMaker = absl::StatusOr<Value> (*)(const Rebuilder&, const Call&);

// Returns the function that makes the tensor of `call`, or null if `call` does not make a tensor.
TensorMaker FindTensorMaker(const pickle::Graph& graph, const Call& call);

inline LazyTensor MakeLazy(TensorSpec spec) {
  return LazyTensor(std::make_shared<const TensorSpec>(std::move(spec)));
}

// The dtype that a global such as "torch.float32" names.
std::optional<c10::ScalarType> DtypeOfGlobal(std::string_view global);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_REBUILD_H_
