// A program as it was read: its graph, with the meaning of each of the graph's inputs.
#ifndef BATON_EXPORTED_INTERNAL_MODEL_H_
#define BATON_EXPORTED_INTERNAL_MODEL_H_

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/exported/internal/graph.h"
#include "baton/exported/internal/modes.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/open_options.h"
#include "baton/serialization/value.h"

namespace baton::exported::internal {

// A tensor that the file holds.
struct State {
  enum class Kind : uint8_t { kParameter, kBuffer, kConstant };

  // A buffer that is not persistent counts as a constant, and a constant that changes as a buffer.
  Kind kind;
  // The tensor's names: several if it is tied. It is trained and saved under the first.
  std::vector<std::string> names;
  serialization::LazyTensor tensor;
  int slot = -1;
  bool written = false;  // Whether the graph may change it.
};

// A tensor that the user gives.
struct Input {
  struct Size {
    int64_t least = 0;
    int64_t most = std::numeric_limits<int64_t>::max();
    std::string symbol = {};  // Empty if the size is fixed. Sizes with one symbol are equal.
  };

  std::string name;
  int slot = -1;
  std::vector<Size> sizes = {};
};

struct Model {
  Graph graph;  // Its outputs are only the user's, without buffer updates.
  std::vector<State> state;
  std::vector<Input> inputs;
  serialization::Value weights;  // The state dict.
  Modes modes;
};

// The limits on a program's JSON.
inline constexpr serialization::OpenOptions kProgramLimits = {.max_objects = 20'000'000,
                                                              .max_metadata_bytes = 512 << 20};

// Reads a program. Neither `UseKernels` nor `Seal` has been applied to the result's graph. Errors
// name the file, and say what to do in Python where that would help.
absl::StatusOr<Model> ReadModel(const serialization::internal::SourcePtr& file,
                                const serialization::OpenOptions& options = kProgramLimits);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_MODEL_H_
