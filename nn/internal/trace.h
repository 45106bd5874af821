// Watching a forward pass, to learn how a model connects its `nn` modules. While a trace lives,
// `Linear`, `Attention`, `Embedding` and `Head` compute nothing on its thread: they record the call
// and return zeros. So their weights need no memory.
//
//   Trace trace;
//   block->forward(x, positions);
//   const Trace::Call* next = trace.OnlyReader(trace.calls().front());
#ifndef BATON_NN_INTERNAL_TRACE_H_
#define BATON_NN_INTERNAL_TRACE_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace baton::nn::internal {

class Trace {
 public:
  struct Call {
    std::vector<const torch::nn::Module*> modules;  // Several for `Linear::Together`.
    at::Tensor input, output;
  };

  // Starts tracing this thread. Throws if the thread has a trace already.
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // Returns the calling thread's trace, or null.
  static Trace* Current();

  // Records a call, and returns its output: zeros of the shape [leading..., width].
  at::Tensor Record(std::vector<const torch::nn::Module*> modules, const at::Tensor& input,
                    at::IntArrayRef leading, int64_t width);

  // Whether something other than a recorded call has used the tensor. Every ATen operator marks its
  // arguments so, views and `detach` included.
  bool IsUsedElsewhere(const at::Tensor& tensor) const;
  void MarkUsedElsewhere(const at::Tensor& tensor);

  // Returns the call that takes the output of `call`, or null unless that is the output's only use.
  const Call* OnlyReader(const Call& call) const;

  const std::vector<Call>& calls() const { return calls_; }

 private:
  uint64_t observer_;
  std::vector<Call> calls_;
  // Both are keyed by the address of a tensor's `TensorImpl`.
  std::unordered_map<const void*, std::vector<size_t>> readers_;
  std::unordered_set<const void*> used_elsewhere_;
};

}  // namespace baton::nn::internal

#endif  // BATON_NN_INTERNAL_TRACE_H_
