// Causal attention through LibTorch's flash kernel for sequences of several lengths. Each document
// of a packed row is one sequence, so no mask is made and no work is spent between documents.
//
//   if (const auto documents = FindDocuments(qkv, positions, dropout)) {
//     y = FlashAttention(qkv, *documents, {.heads = 9, .kv_heads = 3});
//   }
//
// Only a stand-in for that kernel, on the simulated device of the tests, has run this code.
#ifndef BATON_KERNELS_INTERNAL_FLASH_ATTENTION_H_
#define BATON_KERNELS_INTERNAL_FLASH_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

namespace baton::kernels::internal {

// The documents of all rows, laid end to end.
struct Documents {
  at::Tensor bounds;  // int32[documents + 1] on the device: where each starts, and then the end.
  int64_t longest;
};

// Finds the documents in qkv[rows, length, all heads, head size]. `positions` is undefined, or as
// `GroupedAttention` takes it, and is read through `HostCopy`. Returns nullopt where the flash
// kernel does not apply.
std::optional<Documents> FindDocuments(const at::Tensor& qkv, const at::Tensor& positions,
                                       double dropout);

struct FlashAttentionOptions {
  int64_t heads, kv_heads;
  int64_t window = 0;
  double dropout = 0;
};

// Returns [rows, length, heads · head size]. It has no second derivative.
at::Tensor FlashAttention(const at::Tensor& qkv, const Documents& documents,
                          const FlashAttentionOptions& options);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_FLASH_ATTENTION_H_
