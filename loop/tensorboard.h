// Writes the event files that TensorBoard shows.
//
//   absl::StatusOr<TensorBoard> board = TensorBoard::Open("runs/a/tensorboard", resumed_step + 1);
//   board->AddScalar(step, "train/loss", 2.5);
//   absl::Status status = board->Flush();
#ifndef BATON_LOOP_TENSORBOARD_H_
#define BATON_LOOP_TENSORBOARD_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::loop {

// A histogram of finite values.
struct Histogram {
  double min = 0;
  double max = 0;
  double sum = 0;
  double sum_squares = 0;
  // The counts in buckets of equal width, from `min` to `max`.
  std::vector<double> counts;
};

// Appends events to one file. Not thread-safe.
class TensorBoard {
 public:
  // Creates `folder` if need be, and a new file in it that is read after those already there.
  // Readers drop what the earlier files hold for `first_step` and later.
  static absl::StatusOr<TensorBoard> Open(const std::filesystem::path& folder,
                                          int64_t first_step = 0);

  TensorBoard(TensorBoard&& other) noexcept;
  TensorBoard& operator=(TensorBoard&& other) noexcept;
  // Flushes, and ignores errors.
  ~TensorBoard();

  // `AddScalar` and `AddHistogram` only add to a buffer. The format holds a scalar as a float.
  void AddScalar(int64_t step, std::string_view tag, double value);
  void AddHistogram(int64_t step, std::string_view tag, const Histogram& histogram);

  // Empties the buffer into the file. After a failure the file is as it was, and the events are
  // lost.
  absl::Status Flush();

 private:
  TensorBoard(std::filesystem::path path, int fd);

  std::filesystem::path path_;
  int fd_;
  std::string buffer_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_TENSORBOARD_H_
