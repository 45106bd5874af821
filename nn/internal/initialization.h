// The initial values of the modules' parameters, and ways to skip drawing them.
//
//   const InitializationScope scope(Initialization::kZeros);  // A file will overwrite the weights.
//   ABSL_ASSIGN_OR_RETURN(auto stack, module::Stack::Create(layers));
#ifndef BATON_NN_INTERNAL_INITIALIZATION_H_
#define BATON_NN_INTERNAL_INITIALIZATION_H_

#include <ATen/core/Tensor.h>

namespace baton::nn::internal {

enum class Initialization {
  kRandom,
  kZeros,
  // As `kZeros`, with the matrices in bf16.
  kBf16Zeros,
  kShapesOnly,  // No memory stands behind a parameter, so the module cannot run.
};

// Sets how the `nn` modules that this thread makes are initialized, while the scope lives.
class InitializationScope {
 public:
  explicit InitializationScope(Initialization initialization);
  InitializationScope(const InitializationScope&) = delete;
  InitializationScope& operator=(const InitializationScope&) = delete;
  ~InitializationScope();

 private:
  Initialization before_;
};

// Returns a matrix drawn from a normal distribution around 0, unless the scope says otherwise.
at::Tensor NormalMatrix(int64_t rows, int64_t columns, double deviation);

at::Tensor ConstantVector(int64_t size, double value);

}  // namespace baton::nn::internal

#endif  // BATON_NN_INTERNAL_INITIALIZATION_H_
