#include "baton/kernels/internal/flash_attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "baton/kernels/internal/device_features.h"
#include "baton/module/internal/host_copy.h"

namespace baton::kernels::internal {
namespace {

// The kernel's grid has a row for each sequence.
constexpr int64_t kMostDocuments = 65535;

bool KernelTakes(const at::Tensor& qkv, double dropout) {
  const int64_t size = qkv.size(3);
  // Some GPUs have too little shared memory for the backward pass of large heads with dropout.
  const int64_t largest = dropout > 0 ? 192 : 256;
  return (qkv.scalar_type() == at::kBFloat16 || qkv.scalar_type() == at::kHalf) && size % 8 == 0 &&
         size <= largest && qkv.storage_offset() % 8 == 0 && dropout >= 0 && dropout < 1 &&
         qkv.size(0) <= kMostDocuments &&
         qkv.size(0) * qkv.size(1) <= std::numeric_limits<int32_t>::max() &&
         at::globalContext().userEnabledFlashSDP() && HasFlashAttention(qkv.device());
}

}  // namespace

std::optional<Documents> FindDocuments(const at::Tensor& qkv, const at::Tensor& positions,
                                       double dropout) {
  if (!KernelTakes(qkv, dropout)) return std::nullopt;
  const int64_t length = qkv.size(1);
  const int64_t tokens = qkv.size(0) * length;
  if (!positions.defined()) {
    return Documents{at::arange(0, tokens + 1, length, qkv.options().dtype(at::kInt)), length};
  }
  const at::Tensor host = module::internal::HostCopy(positions).contiguous();
  const int64_t* places = host.const_data_ptr<int64_t>();
  std::vector<int32_t> bounds;
  int64_t longest = 0;
  for (int64_t i = 0; i < tokens; ++i) {
    TORCH_CHECK(places[i] >= 0, "a position cannot be negative");
    if (i % length == 0 || places[i] == 0) {
      bounds.push_back(static_cast<int32_t>(i));
    } else if (places[i] - 1 != places[i - 1]) {
      return std::nullopt;  // Only a mask can say what such a token sees.
    }
    longest = std::max(longest, i + 1 - bounds.back());
  }
  if (std::ssize(bounds) > kMostDocuments) return std::nullopt;
  bounds.push_back(static_cast<int32_t>(tokens));
  return Documents{at::tensor(bounds).pin_memory().to(qkv.device(), /*non_blocking=*/true),
                   longest};
}

at::Tensor FlashAttention(const at::Tensor& qkv, const Documents& documents,
                          const FlashAttentionOptions& options) {
  const std::vector<at::Tensor> parts = qkv.contiguous().flatten(0, 1).split_with_sizes(
      {options.heads, options.kv_heads, options.kv_heads}, 1);
  // Any upper bound will do, and with 1 the kernel would take its path for generation.
  const int64_t longest = std::max<int64_t>(documents.longest, 2);
  std::optional<int64_t> before, after;
  if (options.window > 0 && options.window < longest) before = options.window - 1, after = 0;
  const auto results = at::_flash_attention_forward(
      parts[0], parts[1], parts[2], documents.bounds, documents.bounds, longest, longest,
      options.dropout, /*is_causal=*/true, /*return_debug_mask=*/false, /*scale=*/std::nullopt,
      before, after);
  return std::get<0>(results).reshape({qkv.size(0), qkv.size(1), -1});
}

}  // namespace baton::kernels::internal
