#include "baton/kernels/attention.h"

#include "baton/kernels/grouped_attention.h"

namespace baton::kernels {

at::Tensor CausalAttention(const at::Tensor& qkv, int64_t heads, double dropout) {
  TORCH_CHECK(qkv.dim() == 3 && heads > 0 && qkv.size(2) % 3 == 0 && qkv.size(2) / 3 % heads == 0,
              "attention takes [sequences, length, 3 * width], with a width that the heads divide,"
              " but got ",
              qkv.sizes(), " and ", heads, " heads");
  return internal::GroupedAttention(qkv, {},
                                    {.heads = heads, .kv_heads = heads, .dropout = dropout});
}

}  // namespace baton::kernels
