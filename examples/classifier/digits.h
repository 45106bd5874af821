// Labelled images of ten classes: MNIST's, or generated ones.
#ifndef BATON_EXAMPLES_CLASSIFIER_DIGITS_H_
#define BATON_EXAMPLES_CLASSIFIER_DIGITS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace baton::classifier {

struct Digits {
  at::Tensor images;  // uint8, [N, 1, 28, 28].
  at::Tensor labels;  // int64, [N].
};

// Reads `part`-images-idx3-ubyte and `part`-labels-idx1-ubyte, each with or without ".gz". MNIST's
// parts are "train" and "t10k".
absl::StatusOr<Digits> ReadDigits(const std::filesystem::path& folder, const std::string& part);

// Ten fixed patterns under heavy noise, which `seed` picks.
Digits GenerateDigits(int64_t count, uint64_t seed);

// Their count and checksum, to tell whether a resumed run has the same ones.
std::string Describe(const Digits& digits);

}  // namespace baton::classifier

#endif  // BATON_EXAMPLES_CLASSIFIER_DIGITS_H_
