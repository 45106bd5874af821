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
// change no result. They may nest, and must be destroyed in reverse order. The constructors throw
// `c10::Error` if the process has an autograd engine other than LibTorch's own.
class SavedBytesCounter {
 public:
  // Treats every leaf that requires a gradient as a parameter, and leaves it out of the count.
  SavedBytesCounter();
  // Leaves out exactly `parameters`. Use this if some are frozen, or if an input is a leaf that
  // requires a gradient.
  explicit SavedBytesCounter(const std::vector<at::Tensor>& parameters);
  SavedBytesCounter(const SavedBytesCounter&) = delete;
  SavedBytesCounter& operator=(const SavedBytesCounter&) = delete;
  ~SavedBytesCounter();

  // Also leaves out the storage of `tensor`: a buffer, or an input that is counted elsewhere.
  void Exclude(const at::Tensor& tensor);

  // Returns the total so far, whether or not backward has freed it since.
  int64_t bytes() const;

 private:
  class Tally;
  std::unique_ptr<Tally> tally_;
};

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_SAVED_BYTES_H_
