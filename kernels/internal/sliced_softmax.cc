// For each token, peer r finds the largest of its logits m_r, the numerators exp(logit − m_r) and
// their total s_r, and the target's logit c_r, or 0 if another peer has that class. One all-gather
// of m_r + log s_r and c_r then gives every peer the whole softmax's denominator and the loss:
//
//   L = log Σ exp(m_r + log s_r),   loss = L − Σ c_r,   softmax = numerators · exp(m_r − L).
#include "baton/kernels/internal/sliced_softmax.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/softmax.h"

namespace baton::kernels::internal {
namespace {

// The softmax's denominator for each token, as exp(shift) · total. Both are fp64 [tokens, 1].
struct Denominators {
  at::Tensor shift, total;
};

// Replaces the logits by their numerators.
Denominators Exponentiate(const at::Tensor& logits) {
  if (!HasFloatRows(logits)) {
    const at::Tensor shift = logits.amax(1, /*keepdim=*/true);
    const at::Tensor total = logits.sub_(shift).exp_().sum(1, /*keepdim=*/true);
    return {shift.to(at::kDouble), total.to(at::kDouble)};
  }
  const int64_t tokens = logits.size(0);
  const int64_t classes = logits.size(1);
  const at::Tensor both = at::empty({2, tokens, 1}, at::kDouble);
  double* found = both.mutable_data_ptr<double>();
  float* data = logits.mutable_data_ptr<float>();
  BalancedFor(tokens, classes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Denominator row = SoftmaxRow(data + i * logits.stride(0), 1, {}, classes);
      found[i] = row.shift;
      found[tokens + i] = row.total;
    }
  });
  return {both[0], both[1]};
}

}  // namespace

at::Tensor ScoreSlice(const at::Tensor& logits, const at::Tensor& target, const at::Tensor& dlogits,
                      int64_t first_class, const module::internal::TensorPeers& peers) {
  const at::Tensor offset = target.sub(first_class).unsqueeze(1);
  const at::Tensor column = offset.clamp(0, logits.size(1) - 1);
  const at::Tensor elsewhere = column.ne(offset);
  const at::Tensor chosen = logits.gather(1, column).masked_fill_(elsewhere, 0).to(at::kDouble);
  const auto [shift, total] = Exponentiate(logits);

  const at::Tensor own = at::stack({shift.add(total.log()), chosen});
  const at::Tensor all = at::empty({peers.size, 2, logits.size(0), 1}, own.options());
  peers.gather(all, own);
  const at::Tensor denominator = all.select(1, 0).logsumexp(0);
  const at::Tensor losses = denominator.sub(all.select(1, 1).sum(0));
  if (dlogits.defined()) {
    logits.mul_(shift.sub(denominator).exp().to(logits.scalar_type()));
    // The target's probability less 1, which is rounded only after the subtraction.
    const at::Tensor slope = losses.neg().expm1().to(logits.scalar_type());
    logits.scatter_(1, column, at::where(elsewhere, logits.gather(1, column), slope));
    if (!dlogits.is_alias_of(logits)) dlogits.copy_(logits);
  }
  return losses.sum();
}

}  // namespace baton::kernels::internal
