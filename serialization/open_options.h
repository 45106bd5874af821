// How a checkpoint is checked, and the limits past which it is refused as hostile or corrupt.
#ifndef BATON_SERIALIZATION_OPEN_OPTIONS_H_
#define BATON_SERIALIZATION_OPEN_OPTIONS_H_

#include <cstdint>

namespace baton::serialization {

struct OpenOptions {
  // Whether reading a whole zip record, at once or front to back, checks its CRC.
  bool check_crc = true;
  // Containers inside containers. Python's own pickler gives up near 330.
  int max_depth = 500;
  // Objects in the tree, counting a shared one wherever it stands. A tensor takes about 40.
  // The `.metadata` of a DCP folder grows with its ranks, and gets two more for each of its bytes.
  int64_t max_objects = 50'000'000;
  // The size, once decompressed, of a pickle or of anything else that `Open` holds in memory.
  int64_t max_metadata_bytes = int64_t{2} << 30;
  // The size, once decompressed, of one compressed storage or chunk.
  int64_t max_decompressed_bytes = int64_t{64} << 30;
};

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_OPEN_OPTIONS_H_
