// A classifier's last linear layer and its cross-entropy in one, for when the logits are large, as
// a language model's are.
//
//   at::Tensor loss = kernels::LinearCrossEntropy(x, head->weight, target);
//
// With few tokens, it keeps one array the size of their logits for backward, where ATen has three
// at its peak. With many, it works in chunks of tokens, and keeps the finished gradients instead.
// No matrix product is computed twice either way. Ignored tokens get no logits. The softmax and the
// loss are in fp32 even for bf16 and fp16 inputs. On a GPU the targets are needed on the CPU, to
// find the ignored tokens: a pipeline keeps a copy there, and any other targets are read back once.
#ifndef BATON_KERNELS_CROSS_ENTROPY_H_
#define BATON_KERNELS_CROSS_ENTROPY_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::module::internal {
struct TensorPeers;
}  // namespace baton::module::internal

namespace baton::kernels {

struct CrossEntropyOptions {
  // The linear layer's bias, of shape [classes]. Default: none.
  at::Tensor bias;
  // Tokens with this target add nothing. Default: -100.
  int64_t ignore_index = -100;
  // Divides the sum by the number of tokens that are not ignored, which gives NaN if there are
  // none. Default: true.
  bool mean = true;
  // The tokens in a chunk. Chunks are used once they take less memory than whole logits, which is
  // above `width + chunk` tokens in fp32. Default: 0, for 32 MiB of logits, or on a GPU 512 MiB,
  // but at least 256 tokens.
  int64_t chunk = 0;
};

// Returns `cross_entropy(linear(x, weight, bias), target)` for x[..., width], weight[classes,
// width] and int64 target[...]. Throws `c10::Error` if the shapes do not match, `chunk` is
// negative, or a target is neither a class nor `ignore_index`.
at::Tensor LinearCrossEntropy(const at::Tensor& x, const at::Tensor& weight,
                              const at::Tensor& target, const CrossEntropyOptions& options = {});

namespace internal {

// The classes that one peer of tensor parallelism has. By default there are no peers.
struct ClassSlice {
  const module::internal::TensorPeers* peers = nullptr;
  int64_t first = 0;
  int64_t total = 0;  // The number of classes on all peers.
};

// Returns the summed `LinearCrossEntropy`, where `weight` has only the rows of `slice`. All peers
// pass the same x and targets, and get the same loss. Each gets a partial gradient of x, which must
// be summed over the peers.
at::Tensor SlicedCrossEntropy(const at::Tensor& x, const at::Tensor& weight,
                              const at::Tensor& target, const ClassSlice& slice, int64_t chunk = 0);

}  // namespace internal
}  // namespace baton::kernels

#endif  // BATON_KERNELS_CROSS_ENTROPY_H_
