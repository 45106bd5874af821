// Vectorized passes over arrays of `n` floats. They use AVX2, which on AMD's cores has the
// throughput of AVX-512, and which nearly every x86 processor has. All require `CanRunRows`.
#ifndef BATON_KERNELS_INTERNAL_ROWS_H_
#define BATON_KERNELS_INTERNAL_ROWS_H_

#include <cstdint>

namespace baton::kernels::internal {

bool CanRunRows();

// sum += x.
void AddRow(const float* x, float* sum, int64_t n);

// The tanh form of GELU. Its backward multiplies `gradient` by the slope at x.
void GeluRow(const float* x, float* y, int64_t n);
void GeluRowBackward(const float* x, float* gradient, int64_t n);

// Replaces x by softmax(scale * x), and returns log(sum(exp(scale * x))). `scale` is positive.
double SoftmaxRow(float* x, float scale, int64_t n);
// Turns the gradient of that result, y, into the gradient of x.
void SoftmaxRowBackward(const float* y, float* gradient, float scale, int64_t n);

// Layer normalization. Its backward sets dx, and adds to `dweight` and `dbias`.
void NormalizeRow(const float* x, const float* weight, const float* bias, float epsilon, float* y,
                  int64_t n);
void NormalizeRowBackward(const float* x, const float* weight, const float* dy, float epsilon,
                          float* dx, float* dweight, float* dbias, int64_t n);

struct AdamWStep {
  double rate, beta1, beta2, epsilon, weight_decay, gradient_factor;
  int64_t step;  // From 1.
};

void AdamWRow(const AdamWStep& step, const float* gradient, float* parameter, float* average,
              float* square, int64_t n);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ROWS_H_
