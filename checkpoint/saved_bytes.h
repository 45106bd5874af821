// Counts the bytes that a forward pass saves for backward.
//
//   checkpoint::SavedBytesCounter counter;
//   at::Tensor loss = model->forward(x);
//   int64_t bytes = counter.bytes();
#ifndef BATON_CHECKPOINT_SAVED_BYTES_H_
#define BATON_CHECKPOINT_SAVED_BYTES_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace baton::checkpoint {

// Counts what this thread saves while the counter lives: each storage once and whole, since a view
// keeps all of it alive. A recomputed function counts with what it holds until backward. Counters
// nest, end in reverse order, and change no result.
class SavedBytesCounter {
 public:
  // Takes every leaf that requires a gradient for a parameter, and leaves it out.
  SavedBytesCounter();
  // Leaves out exactly `parameters`. For frozen ones, or an input that is such a leaf.
  explicit SavedBytesCounter(const std::vector<at::Tensor>& parameters);
  SavedBytesCounter(const SavedBytesCounter&) = delete;
  SavedBytesCounter& operator=(const SavedBytesCounter&) = delete;
  ~SavedBytesCounter();

  // Also leaves out the storage of `tensor`: a buffer, or an input that is counted elsewhere.
  void Exclude(const at::Tensor& tensor);

  // The total so far, whether or not backward has freed it since.
  int64_t bytes() const;

 private:
  class Tally;
  std::unique_ptr<Tally> tally_;
};

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_SAVED_BYTES_H_
