// What `ckpt diff` compares.
#ifndef BATON_SERIALIZATION_TOOL_DIFF_H_
#define BATON_SERIALIZATION_TOOL_DIFF_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// As in `torch.isclose`. With both zero, elements must be equal bit for bit, and so must dtypes.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct Difference {
  std::string name;
  std::string what;
};

// Returns the differences between two trees. Matches leaves by their dotted names, so the two may
// be of different formats, and reads dense tensors in blocks.
absl::StatusOr<std::vector<Difference>> Diff(const Value& a, const Value& b,
                                             const Tolerance& tolerance);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_TOOL_DIFF_H_
