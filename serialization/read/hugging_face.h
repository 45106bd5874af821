// Reads Hugging Face's model folders.
#ifndef BATON_SERIALIZATION_READ_HUGGING_FACE_H_
#define BATON_SERIALIZATION_READ_HUGGING_FACE_H_

#include <string>

#include "absl/status/statusor.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/read/folder.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Opens the weights that `transformers` would choose, or else the only ones that there are.
absl::StatusOr<Value> OpenModelFolder(const Folder& folder, Context& context);

// Opens the shards that the `weight_map` in the file `index` lists, as one dict.
absl::StatusOr<Value> OpenShardIndex(const Folder& folder, const std::string& index,
                                     Context& context);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_HUGGING_FACE_H_
