// Saved-tensor hooks without Python: a stack, on each thread, of objects that decide how autograd's
// saved tensors are held.
#ifndef BATON_CHECKPOINT_INTERNAL_SAVER_H_
#define BATON_CHECKPOINT_INTERNAL_SAVER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "baton/module/internal/backward_on_this_thread.h"

namespace baton::checkpoint::internal {

// Tells whether a tensor has been changed in place, without keeping its data alive.
class VersionWatch {
 public:
  explicit VersionWatch(const at::Tensor& tensor);

  bool changed() const { return counter_.enabled() && counter_.current_version() != version_; }
  // Makes the tensor's present version count as unchanged.
  void Accept();
  // Resets the tensor's version to the one that counts as unchanged.
  void Rewind();

 private:
  c10::VariableVersion counter_;
  uint32_t version_ = 0;
};

// A saved tensor. Autograd destroys it when the node that saved it has run for the last time.
class Saved {
 public:
  virtual ~Saved() = default;
  // Returns the data, with no history, or an undefined tensor if it was changed in place since it
  // was saved.
  virtual at::Tensor Get() = 0;
};

// Decides how saved tensors are held, for as long as it is this thread's innermost saver. The first
// saver installs an autograd engine that consults savers, and throws if the process already has an
// engine other than LibTorch's own.
class Saver {
 public:
  Saver();
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  virtual ~Saver();

  // Returns this thread's innermost saver, or null if there is none.
  static Saver* Innermost();

  // Returns what autograd should keep in place of `tensor`.
  virtual std::unique_ptr<Saved> Hold(const at::Tensor& tensor) = 0;
  // Tells the saver that `tensor` is needed until backward.
  virtual void Count(const at::Tensor& /*tensor*/) {}

  Saver* outer() const { return outer_; }

 private:
  Saver* outer_;
  // A backward pass with `create_graph` saves tensors too, and this saver must see them.
  module::internal::BackwardOnThisThread on_this_thread_;
};

// Holds `tensor` in `saver`, or, if that is null, as autograd would.
std::unique_ptr<Saved> HoldIn(Saver* saver, const at::Tensor& tensor);

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_SAVER_H_
