// Makes the nearest tree that a format can hold, and says how it differs.
#ifndef BATON_SERIALIZATION_WRITE_FIT_H_
#define BATON_SERIALIZATION_WRITE_FIT_H_

#include "absl/status/statusor.h"
#include "baton/serialization/save_options.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Returns `value` adapted to `format`. Reports each change to `options.on_change`, and returns
// InvalidArgument if something would be lost without `options.lossy`. For kTorch, `weights_only`
// accepts everything in the result. For kDcp, the result is also a dict, and each dict that DCP
// would flatten has strings as keys. For kSafetensors, it is a flat dict of tensors with data.
absl::StatusOr<Value> Fit(const Value& value, Format format, const SaveOptions& options);

// Whether DCP stores `value` as one entry. DCP descends into dicts, and into lists that lead to a
// dict or a tensor.
bool IsDcpLeaf(const Value& value);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_FIT_H_
