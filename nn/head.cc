#include "baton/nn/head.h"

#include <utility>

#include "baton/kernels/cross_entropy.h"
#include "baton/kernels/projection.h"
#include "baton/nn/internal/initialization.h"

namespace baton::nn {

Head::Head(int64_t width, int64_t vocabulary, std::shared_ptr<Norm> norm,
           const HeadOptions& options)
    : norm_(register_module(options.norm_name, std::move(norm))),
      weight_(register_parameter("weight",
                                 internal::NormalMatrix(vocabulary, width, options.deviation))) {}

at::Tensor Head::forward(const at::Tensor& x, const at::Tensor& target) const {
  if (target.numel() == 0) {
    return kernels::internal::Project(norm_->forward(x.select(1, -1)), {{.weight = weight_}});
  }
  return kernels::LinearCrossEntropy(norm_->forward(x), weight_, target, {.mean = false});
}

}  // namespace baton::nn
