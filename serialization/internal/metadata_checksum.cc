#include "baton/serialization/internal/metadata_checksum.h"

#include <libdeflate.h>

#include "absl/strings/str_cat.h"

namespace baton::serialization::internal {
namespace {

constexpr std::string_view kLabel = "\nbaton crc32 ";
constexpr size_t kTrailerBytes = kLabel.size() + 8;

std::string TrailerOf(std::string_view pickle) {
  const uint32_t crc = libdeflate_crc32(0, pickle.data(), pickle.size());
  return absl::StrCat(kLabel, absl::Hex(crc, absl::kZeroPad8));
}

}  // namespace

std::string WithChecksum(std::string pickle) {
  pickle += TrailerOf(pickle);
  return pickle;
}

bool ChecksumHolds(std::string_view file) {
  if (file.size() < kTrailerBytes) return true;
  const std::string_view trailer = file.substr(file.size() - kTrailerBytes);
  file.remove_suffix(kTrailerBytes);
  return !trailer.starts_with(kLabel) || trailer == TrailerOf(file);
}

}  // namespace baton::serialization::internal
