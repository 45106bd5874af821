// How a checkpoint is checked, and the limits past which it is refused, with ResourceExhausted, as
// hostile or corrupt.
//
//   absl::StatusOr<Value> checkpoint = Open(path, {.max_metadata_bytes = 64 << 20});
#ifndef BATON_SERIALIZATION_OPEN_OPTIONS_H_
#define BATON_SERIALIZATION_OPEN_OPTIONS_H_

#include <cstdint>

namespace baton::serialization {

struct OpenOptions {
  // Whether reading a whole zip record, at once or front to back, checks its CRC.
  bool check_crc = true;
  // How deeply containers may nest. Python's own pickler gives up near 330.
  int max_depth = 500;
  // The most objects in the tree, counting a shared object at each place where it appears. A tensor
  // counts as about 40. The `.metadata` of a DCP folder grows with its ranks, so it is allowed two
  // more objects for each of its bytes.
  int64_t max_objects = 50'000'000;
  // The most bytes, once decompressed, of the pickles and other metadata that `Open` holds in
  // memory.
  int64_t max_metadata_bytes = int64_t{2} << 30;
  // The most bytes, once decompressed, of one compressed storage or chunk.
  int64_t max_decompressed_bytes = int64_t{64} << 30;
};

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_OPEN_OPTIONS_H_
