// A file of tensors as a program's samples.
#ifndef BATON_EXPORTED_INTERNAL_SAMPLES_H_
#define BATON_EXPORTED_INTERNAL_SAMPLES_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/exported/program.h"
#include "baton/loop/job/data.h"

namespace baton::exported::internal {

// Fails unless the program takes batches of any size from 1 to `microbatch`.
absl::Status CheckBatchIsDynamic(const Program& program, int64_t microbatch);

// The tensors are memory-mapped, where the file allows that, so they need not fit in memory.
class Samples {
 public:
  // Fails unless the file has a tensor that fits each of the program's inputs.
  static absl::StatusOr<Samples> Open(const Program& program, const std::filesystem::path& path);

  int64_t size() const { return tensors_.begin()->second.size(0); }

  // Moves the last `count` samples into the result.
  Samples TakeLast(int64_t count);

  // Returns the count of samples and the tensors' checksums, as text. This reads all of the data.
  absl::StatusOr<std::string> Describe() const;

  // Returns the samples as a job's training data. `batch_of` returns the range [begin, end) of the
  // samples in the step that is being taken, for a loss that needs the whole batch's counts.
  loop::Data ForTraining(std::optional<uint64_t> shuffle_seed,
                         std::function<std::pair<int64_t, int64_t>()> batch_of) const;
  absl::StatusOr<loop::Data> ForValidation() const;

 private:
  explicit Samples(Program program) : program_(std::move(program)) {}

  // Converts `tensors` to the types that the program takes.
  Inputs Converted(Inputs tensors) const;
  loop::Data Rows(Inputs tensors, std::optional<uint64_t> shuffle_seed) const;

  Program program_;
  Inputs tensors_;
  serialization::Value file_;  // The same tensors, unread.
};

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_SAMPLES_H_
