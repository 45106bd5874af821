// Vectorized passes over arrays of `n` floats. They use AVX2, which on AMD's cores has the
// throughput of AVX-512, and which nearly every x86 processor has. All require `CanRunRows`.
#ifndef BATON_KERNELS_INTERNAL_ROWS_H_
#define BATON_KERNELS_INTERNAL_ROWS_H_

#include <cstdint>

namespace baton::kernels::internal {

bool CanRunRows();

// sum += x.
void AddRow(const float* x, float* sum, int64_t n);

// Conversions from and to the bits of bf16. Rounding is to the nearest, with ties to even.
void WidenRow(const uint16_t* x, float* y, int64_t n);
void RoundRow(const float* x, uint16_t* y, int64_t n);

// y[i] += x · matrix[i], for `rows` rows that are `stride` apart, in fp32 or bf16.
void AddDotProducts(const float* x, const float* matrix, int64_t stride, int64_t rows, float* y,
                    int64_t n);
void AddDotProducts(const float* x, const uint16_t* matrix, int64_t stride, int64_t rows, float* y,
                    int64_t n);

// y = the sum of weights[i] · matrix[i], for a contiguous matrix[rows, n] in fp32 or bf16.
void MixRows(const float* weights, const float* matrix, int64_t rows, float* y, int64_t n);
void MixRows(const float* weights, const uint16_t* matrix, int64_t rows, float* y, int64_t n);

// The tanh form of GELU. Its backward sets dx, which may be dy, and also y unless that is null.
void GeluRow(const float* x, float* y, int64_t n);
void GeluRowBackward(const float* x, const float* dy, float* dx, float* y, int64_t n);

// y = silu(x[0, n)) · x[n, 2n). Its backward sets the 2n values of dx, and y unless that is null.
void SwiGluRow(const float* x, float* y, int64_t n);
void SwiGluRowBackward(const float* x, const float* dy, float* dx, float* y, int64_t n);

// RoPE: turns each pair (x[i], x[n + i]) by the angle with cos[i] and `sign` · sin[i]. y may be x.
void RotateRow(const float* x, const float* cos, const float* sin, float sign, float* y, int64_t n);

// Replaces x by softmax(scale * x), and returns log(sum(exp(scale * x))). `scale` is positive.
double SoftmaxRow(float* x, float scale, int64_t n);
// Turns the gradient of that result, y, into the gradient of x.
void SoftmaxRowBackward(const float* y, float* gradient, float scale, int64_t n);

struct Normalization {
  bool centered;  // LayerNorm subtracts the mean, and RMSNorm does not.
  float epsilon;
};

// `bias` may be null. Backward sets dx, and adds to those of `dweight` and `dbias` that are not
// null.
void NormalizeRow(Normalization norm, const float* x, const float* weight, const float* bias,
                  float* y, int64_t n);
void NormalizeRowBackward(Normalization norm, const float* x, const float* weight, const float* dy,
                          float* dx, float* dweight, float* dbias, int64_t n);

struct AdamWStep {
  double rate, beta1, beta2, epsilon, weight_decay, gradient_factor;
  int64_t step;  // From 1.
};

void AdamWRow(const AdamWStep& step, const float* gradient, float* parameter, float* average,
              float* square, int64_t n);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ROWS_H_
