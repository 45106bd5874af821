#include "baton/kernels/internal/token_projection.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels::internal {

bool CanProjectToken(const at::Tensor& x, const std::vector<Projection>& projections) {
  const auto dense = [](const at::Tensor& t) { return HasFloatRows(t) && t.is_contiguous(); };
  return x.numel() == x.size(-1) && dense(x) &&
         std::ranges::all_of(projections, [&](const Projection& p) {
           return dense(p.weight) && (!p.bias.defined() || dense(p.bias)) && !p.lora_a.defined();
         });
}

at::Tensor ProjectToken(const at::Tensor& x, const std::vector<Projection>& projections,
                        Activation activation) {
  const int64_t in = projections[0].weight.size(1);
  int64_t out = 0;
  for (const Projection& p : projections) out += p.weight.size(0);
  std::vector<float> room(in + out);
  float* const h = room.data();
  float* const sums = h + in;
  const auto activate = activation == Activation::kGelu     ? GeluRow
                        : activation == Activation::kSwiGlu ? SwiGluRow
                                                            : CopyRow;
  activate(FloatRows(x)[0], h, in);
  ParallelFor(out, in, [&](int64_t begin, int64_t end) {
    int64_t offset = 0;
    for (const Projection& p : projections) {
      const int64_t first = std::max(begin, offset);
      const int64_t count = std::min(end, offset + p.weight.size(0)) - first;
      if (count > 0) {
        if (p.bias.defined()) CopyRow(FloatRows(p.bias)[0] + (first - offset), sums + first, count);
        AddDotProducts(h, FloatRows(p.weight)[first - offset], in, count, sums + first, in);
      }
      offset += p.weight.size(0);
    }
  });
  c10::DimVector sizes(x.sizes());
  sizes.back() = out;
  at::Tensor y = at::empty(sizes, x.options());
  CopyRow(sums, FloatRows(y)[0], out);
  return y;
}

}  // namespace baton::kernels::internal
