#include "baton/kernels/internal/device_features.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <c10/core/GradMode.h>

#include <mutex>
#include <unordered_map>

namespace baton::kernels::internal {
namespace {

// In bf16 the product, 257, would be rounded to 256.
bool TryWideProduct(c10::Device device) {
  const at::Tensor a = at::ones({8, 257}, at::device(device).dtype(at::kBFloat16));
  at::Tensor sum = at::ones({8, 8}, at::device(device).dtype(at::kFloat));
  at::addmm_out(sum, sum, a, a.t(), at::kFloat);
  return sum.eq(258).all().item<bool>();
}

bool TryFlashAttention(c10::Device device) {
  const at::Tensor x = at::ones({4, 1, 8}, at::device(device).dtype(at::kBFloat16));
  const at::Tensor bounds = at::arange(0, 5, 2, at::device(device).dtype(at::kInt));
  const auto results =
      at::_flash_attention_forward(x, x, x, bounds, bounds, 2, 2, /*dropout_p=*/0,
                                   /*is_causal=*/true, /*return_debug_mask=*/false);
  return std::get<0>(results).eq(1).all().item<bool>();
}

template <bool (*kTry)(c10::Device)>
bool TryOnce(c10::Device device) {
  if (!device.is_cuda() && !device.is_privateuseone()) return false;
  static std::mutex mutex;
  static auto& known = *new std::unordered_map<c10::Device, bool>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(device); found != known.end()) return found->second;
  try {
    const c10::NoGradGuard no_gradients;
    return known[device] = kTry(device);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error&) {
    return known[device] = false;
  }
}

}  // namespace

bool HasWideBf16Products(c10::Device device) { return TryOnce<TryWideProduct>(device); }

bool HasFlashAttention(c10::Device device) { return TryOnce<TryFlashAttention>(device); }

}  // namespace baton::kernels::internal
