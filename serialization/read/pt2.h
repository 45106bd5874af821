// Reads the archive that `torch.export.save` writes: its tensors lazily, and its graph not at all.
#ifndef BATON_SERIALIZATION_READ_PT2_H_
#define BATON_SERIALIZATION_READ_PT2_H_

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/value.h"
#include "baton/serialization/zip/zip.h"

namespace baton::serialization::internal {

struct Pt2 {
  Value weights;    // The model's state dict. Tied names share a storage.
  Value constants;  // Other tensors by name, among them the buffers that are not persistent.
  SourcePtr graph;  // JSON.
};

// Whether `torch.export.save` wrote `archive`, even in an old format that `ReadPt2` refuses.
bool IsPt2(const zip::Archive& archive);

// Errors name the file, and say what to do in Python where that would help.
absl::StatusOr<Pt2> ReadPt2(const zip::Archive& archive, Context& context);

// Returns the dtype with this number in the export schema, which numbers dtypes in its own way.
std::optional<c10::ScalarType> ExportedDtype(int64_t number);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_PT2_H_
