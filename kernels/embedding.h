// `at::embedding`, whose backward adds to the rows that were read. ATen's builds a gradient the
// size of the whole table for every microbatch.
//
//   at::Tensor x = kernels::Embedding(table->weight, tokens);
//
// The gain needs a `module::GradientSink` on the weight. Devices other than the CPU and CUDA are
// left to ATen.
#ifndef BATON_KERNELS_EMBEDDING_H_
#define BATON_KERNELS_EMBEDDING_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels {

// Takes weight[rows, width] and integer indices of any shape, and returns [..., width]. An index
// out of range throws `c10::Error` on a CPU, and fails a device-side assertion on a GPU.
at::Tensor Embedding(const at::Tensor& weight, const at::Tensor& indices);

namespace internal {

// `Embedding`, in which the row `padding_index` gets no gradient; -1 stands for no such row.
// Under autocast the result is at least fp32, even if the weight is stored in the autocast type.
at::Tensor PaddedEmbedding(const at::Tensor& weight, const at::Tensor& indices,
                           int64_t padding_index);

}  // namespace internal
}  // namespace baton::kernels

#endif  // BATON_KERNELS_EMBEDDING_H_
