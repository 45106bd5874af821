// The checksum that Baton puts after the pickle in a DCP's ".metadata", where Python's unpickler
// never reads. The chunks have CRCs of their own, but their names and places are recorded only in
// that pickle.
#ifndef BATON_SERIALIZATION_INTERNAL_METADATA_CHECKSUM_H_
#define BATON_SERIALIZATION_INTERNAL_METADATA_CHECKSUM_H_

#include <string>
#include <string_view>

namespace baton::serialization::internal {

std::string WithChecksum(std::string pickle);

// False only if `file` ends in a checksum that does not match the rest of it. Python's files have
// no checksum.
bool ChecksumHolds(std::string_view file);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_METADATA_CHECKSUM_H_
