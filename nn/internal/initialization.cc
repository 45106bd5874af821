#include "baton/nn/internal/initialization.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <utility>

namespace baton::nn::internal {
namespace {

thread_local Initialization current = Initialization::kRandom;

}  // namespace

InitializationScope::InitializationScope(Initialization initialization)
    : before_(std::exchange(current, initialization)) {}

InitializationScope::~InitializationScope() { current = before_; }

at::Tensor NormalMatrix(int64_t rows, int64_t columns, double deviation) {
  if (current == Initialization::kShapesOnly) return at::zeros({}).expand({rows, columns});
  if (current == Initialization::kBf16Zeros) return at::zeros({rows, columns}, at::kBFloat16);
  if (current == Initialization::kZeros || deviation == 0) return at::zeros({rows, columns});
  return at::empty({rows, columns}).normal_(0, deviation);
}

at::Tensor ConstantVector(int64_t size, double value) {
  if (current == Initialization::kShapesOnly) return at::zeros({}).expand({size});
  return at::full({size}, value, at::kFloat);
}

}  // namespace baton::nn::internal
