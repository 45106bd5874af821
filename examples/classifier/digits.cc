#include "baton/examples/classifier/digits.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <c10/util/accumulate.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace baton::classifier {
namespace {

absl::StatusOr<std::vector<uint8_t>> ReadUnpacked(std::filesystem::path path) {
  if (std::error_code error; !std::filesystem::exists(path, error)) path += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (const int error = errno; file == nullptr) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", path.string(),
                                                   ", or the same "
                                                   "name without .gz"));
  }
  std::vector<uint8_t> bytes;
  std::array<uint8_t, 1 << 16> block;
  while (const int size = gzread(file.get(), block.data(), block.size())) {
    if (size < 0 || bytes.size() > size_t{1} << 30) {
      return absl::DataLossError(absl::StrCat(path.string(), " is damaged, or above 1 GiB"));
    }
    bytes.insert(bytes.end(), block.begin(), block.begin() + size);
  }
  return bytes;
}

// An idx file is big-endian words (a type, a count, an item's shape), and then the items' bytes.
absl::StatusOr<at::Tensor> ReadIdx(const std::filesystem::path& path,
                                   const std::vector<int64_t>& item_shape) {
  ABSL_ASSIGN_OR_RETURN(std::vector<uint8_t> bytes, ReadUnpacked(path));
  std::vector<int64_t> words(2 + item_shape.size());
  const size_t header = 4 * words.size();
  for (size_t i = 0; i < header && i < bytes.size(); ++i)
    words[i / 4] = words[i / 4] << 8 | bytes[i];
  const std::vector<int64_t> shape(words.begin() + 1, words.end());
  if (words[0] != 0x800 + std::ssize(shape) || shape[0] == 0 ||
      std::vector(shape.begin() + 1, shape.end()) != item_shape) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " is not an idx file of ",
                     item_shape.empty() ? "labels" : "28 x 28 images"));
  }
  if (const size_t wanted = header + c10::multiply_integers(shape); bytes.size() != wanted) {
    return absl::DataLossError(absl::StrCat(path.string(), " has ", bytes.size(), " bytes, not ",
                                            wanted, "; was its download cut off?"));
  }
  return at::from_blob(bytes.data() + header, shape, at::kByte).clone();
}

}  // namespace

absl::StatusOr<Digits> ReadDigits(const std::filesystem::path& folder, const std::string& part) {
  const std::filesystem::path label_file = folder / (part + "-labels-idx1-ubyte");
  ABSL_ASSIGN_OR_RETURN(const auto images,
                        ReadIdx(folder / (part + "-images-idx3-ubyte"), {28, 28}));
  ABSL_ASSIGN_OR_RETURN(const auto labels, ReadIdx(label_file, {}));
  if (labels.size(0) != images.size(0) || labels.max().item<int>() > 9) {
    return absl::InvalidArgumentError(absl::StrCat(label_file.string(),
                                                   " must have a label from 0 to 9 for each of ",
                                                   images.size(0), " images"));
  }
  return Digits{images.unsqueeze(1), labels.to(at::kLong)};
}

Digits GenerateDigits(int64_t count, uint64_t seed) {
  const at::Tensor patterns = at::rand({10, 1, 7, 7}, at::detail::createCPUGenerator(0))
                                  .repeat_interleave(4, 2)
                                  .repeat_interleave(4, 3);
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  const at::Tensor labels = at::randint(10, {count}, generator, at::kLong);
  const at::Tensor noise = at::rand({count, 1, 28, 28}, generator);
  return {patterns.index_select(0, labels).lerp(noise, 0.85).mul(255).to(at::kByte), labels};
}

std::string Describe(const Digits& digits) {
  uLong crc = 0;
  for (const at::Tensor& part : {digits.images.contiguous(), digits.labels.contiguous()}) {
    crc = crc32_z(crc, static_cast<const Bytef*>(part.const_data_ptr()), part.nbytes());
  }
  return absl::StrFormat("%d images with checksum %08x", digits.labels.size(0), crc);
}

}  // namespace baton::classifier
