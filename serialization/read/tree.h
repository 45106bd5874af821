// Turns a pickle's graph into a tree of values, within the limits of a Context.
#ifndef BATON_SERIALIZATION_READ_TREE_H_
#define BATON_SERIALIZATION_READ_TREE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/pickle/pickle.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/read/rebuild.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Converts `graph` from its root. A shared object is converted once but counted at each place where
// it appears, so walking the result takes no longer than the limits allow. Errors name `file`.
absl::StatusOr<Value> BuildTree(const pickle::Graph& graph, const Source& file, Context& context,
                                StorageLoader load);

// Parses `bytes`, which came from `file`, and builds their tree.
absl::StatusOr<Value> Unpickle(std::string_view bytes, const Source& file, Context& context,
                               StorageLoader load);

// The loader for a pickle that has no storages beside it.
absl::StatusOr<Stored> NoStorages(const StorageId& id);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_TREE_H_
