// Makes the nearest tree that a format can hold, and says how it differs.
#ifndef BATON_SERIALIZATION_WRITE_FIT_H_
#define BATON_SERIALIZATION_WRITE_FIT_H_

#include "absl/status/statusor.h"
#include "baton/serialization/save_options.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Reports to `options.on_change`, and fails if something is lost without `options.lossy`. For
// kTorch, `weights_only` accepts everything in the result. For kDcp, the result is also a dict, and
// each dict that DCP would flatten has strings as keys. For kSafetensors, it is a flat dict of
// tensors with data.
absl::StatusOr<Value> Fit(const Value& value, Format format, const SaveOptions& options);

// Whether DCP stores `value` as one entry. It looks into dicts, and into lists that lead to a dict
// or a tensor.
bool IsDcpLeaf(const Value& value);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_FIT_H_
