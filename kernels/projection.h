// Several linear layers of one input as one operation, each perhaps with a LoRA adapter, after an
// optional activation.
//
//   at::Tensor qkv = Project(x, {{.weight = q}, {.weight = k}, {.weight = v}});
//   at::Tensor y = Project(gate_up, {{.weight = down}}, Activation::kSwiGlu);
#ifndef BATON_KERNELS_PROJECTION_H_
#define BATON_KERNELS_PROJECTION_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "baton/kernels/internal/activation.h"
#include "baton/kernels/internal/dropout.h"

namespace baton::kernels::internal {

// x weightᵀ + bias + lora_scale · ((lora_mask ∘ x) lora_aᵀ) lora_bᵀ. All tensors but the weight may
// be undefined. Under autocast a frozen weight may be in the autocast type already.
struct Projection {
  at::Tensor weight;      // [out, in]
  at::Tensor bias;        // [out]
  at::Tensor lora_a;      // [rank, in]
  at::Tensor lora_b;      // [out, rank]
  double lora_scale = 1;  // Under dropout, this includes the factor 1 / (1 - probability).
  DropoutMask lora_mask = {};
};

// The projections of `Activate(x)`, side by side in the last dimension. Backward keeps x and
// the adapters' low-rank products, and not the activation. A frozen parameter costs no product.
at::Tensor Project(const at::Tensor& x, const std::vector<Projection>& projections,
                   Activation activation = Activation::kNone);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_PROJECTION_H_
