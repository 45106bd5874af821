#include "baton/kernels/internal/product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "baton/kernels/internal/amx_gemm.h"
#include "baton/kernels/internal/bf16_gemm.h"
#include "baton/kernels/internal/device_features.h"
#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"
#include "baton/kernels/internal/weight_cast.h"

namespace baton::kernels::internal {
namespace {

at::Tensor WithUnitStride(const at::Tensor& x) {
  if (x.stride(0) == 1 || x.stride(1) == 1) return x;
  return x.clone(at::MemoryFormat::Contiguous);
}

at::Tensor DenseBias(const ProductOptions& options) {
  return options.bias.defined() ? options.bias.to(at::kFloat).contiguous() : at::Tensor();
}

// A rectangle of the result.
struct Band {
  int64_t row, rows, column, columns;
};

// Each thread takes a band of rows or of columns, and so reads all of b or all of a.
void ForEachBand(int64_t m, int64_t n, int64_t k, bool by_rows,
                 c10::function_ref<void(Band)> work) {
  constexpr int64_t kProductsPerElement = 32;
  // Bands are multiples of this. A whole panel would share 576 columns out as 256 and 320.
  constexpr int64_t kUnit = 32;
  const int64_t length = by_rows ? m : n;
  const int64_t cost = kUnit * (by_rows ? n : m) * k / kProductsPerElement;
  ParallelFor((length + kUnit - 1) / kUnit, cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kUnit;
    const int64_t size = std::min(length, end * kUnit) - first;
    work(by_rows ? Band{first, size, 0, n} : Band{0, m, first, size});
  });
}

void MultiplyBandsByAmx(const GemmArguments& whole) {
  int64_t depth = 0;
  for (const GemmTerm& term : whole.terms) depth += term.depth;
  // Packing b costs much more than reading the rows of a, so threads prefer to split the columns,
  // and each read all of a.
  const bool reads_rows = whole.terms[0].a.column_stride == 1;
  const bool by_rows = whole.m > whole.n * (reads_rows && whole.n >= 128 * Threads() ? 4 : 1);
  ForEachBand(whole.m, whole.n, depth, by_rows, [&](Band band) {
    std::vector<GemmTerm> terms(whole.terms.begin(), whole.terms.end());
    for (GemmTerm& term : terms) {
      term = {term.a.From(band.row, 0), term.b.From(0, band.column), term.depth};
    }
    GemmArguments part = whole;
    part.m = band.rows;
    part.n = band.columns;
    part.terms = terms;
    part.c = static_cast<char*>(whole.c) +
             (band.row * whole.c_stride + band.column) * (whole.c_bf16 ? 2 : 4);
    if (part.bias != nullptr) part.bias += band.column;
    AmxGemm(part);
  });
}

void MultiplyBy(GemmFunction gemm, c10::ArrayRef<Term> terms, const at::Tensor& result,
                const ProductOptions& options) {
  std::vector<at::Tensor> operands;
  const auto operand = [&](const at::Tensor& matrix) -> Operand {
    const at::Tensor& x = operands.emplace_back(WithUnitStride(matrix));
    return {x.const_data_ptr(), x.scalar_type() == at::kBFloat16, x.stride(0), x.stride(1)};
  };
  std::vector<GemmTerm> mixed;
  for (const Term& term : terms) {
    mixed.push_back({operand(term.a), operand(term.b), term.a.size(1)});
  }
  const at::Tensor bias = DenseBias(options);
  gemm({result.size(0), result.size(1), mixed, result.mutable_data_ptr(), result.stride(0),
        result.scalar_type() == at::kBFloat16, static_cast<float>(options.scale),
        options.accumulate, bias.defined() ? bias.const_data_ptr<float>() : nullptr});
}

// Multiplies one row by matrices whose columns are contiguous, as in generation. The time goes into
// reading those matrices, so they are neither packed nor rounded.
void MultiplyRow(c10::ArrayRef<Term> terms, const at::Tensor& result,
                 const ProductOptions& options) {
  const int64_t n = result.size(1);
  std::vector<float> sums(n);
  for (const Term& term : terms) {
    const int64_t k = term.a.size(1);
    std::vector<float> x(k);
    CopyRow(FloatRows(term.a.contiguous())[0], x.data(), k);
    const at::Tensor matrix = term.b.t();
    const FloatRows columns(matrix);
    ParallelFor(n, k, [&](int64_t begin, int64_t end) {
      AddDotProducts(x.data(), columns[begin], matrix.stride(0), end - begin, &sums[begin], k);
    });
  }
  if (options.scale != 1) {
    for (float& sum : sums) sum *= static_cast<float>(options.scale);
  }
  if (const at::Tensor bias = DenseBias(options); bias.defined()) {
    AddRows(bias.const_data_ptr<float>(), sums.data(), sums.data(), n);
  }
  const Row out = FloatRows(result)[0];
  options.accumulate ? AddRows(out, sums.data(), out, n) : CopyRow(sums.data(), out, n);
}

// Whether `Sgemm` can compute the product, and is the fastest way to.
bool SuitsSgemm(c10::ArrayRef<Term> terms, const at::Tensor& result) {
  // Packing does not pay for a product that is nearly one with a vector.
  constexpr int64_t kThinnest = 8;
  const auto is_float = [](const at::Tensor& x) { return x.scalar_type() == at::kFloat; };
  int64_t depth = 0;
  bool widens = false;  // BLAS would need an fp32 copy of a bf16 matrix.
  for (const auto& [a, b] : terms) {
    if (!is_float(a) || !HasFloatRows(b) || a.size(1) == 0) return false;
    depth += a.size(1);
    widens = widens || !is_float(b);
  }
  const bool thick = std::min({result.size(0), result.size(1), depth}) >= kThinnest;
  return result.is_cpu() && is_float(result) && result.stride(1) == 1 &&
         (widens || (thick && SgemmBeatsBlas()));
}

// Multiplies operands that already have the result's type.
void MultiplyAlike(const Term& term, at::Tensor result, const ProductOptions& options) {
  if (SuitsSgemm(term, result)) {
    MultiplyBy(ParallelSgemm, term, result, options);
  } else if (options.bias.defined() && !options.accumulate) {
    at::addmm_out(result, options.bias.to(result.scalar_type()), term.a, term.b, /*beta=*/1,
                  options.scale);
  } else {
    result.addmm_(term.a, term.b, /*beta=*/options.accumulate ? 1 : 0, options.scale);
    if (options.bias.defined()) result.add_(options.bias);
  }
}

// On an accelerator: adds products of bf16 matrices straight to an fp32 result.
void MultiplyWidely(c10::ArrayRef<Term> terms, at::Tensor result, const ProductOptions& options) {
  bool accumulate = options.accumulate;
  for (const Term& term : terms) {
    at::addmm_out(result, result, term.a, term.b.to(at::kBFloat16), at::kFloat,
                  /*beta=*/std::exchange(accumulate, true) ? 1 : 0, options.scale);
  }
  if (options.bias.defined()) result.add_(options.bias);
}

// Rounds the operands to the type of a, and then multiplies them in `type`.
void MultiplyCopies(c10::ArrayRef<Term> terms, at::ScalarType type, const at::Tensor& result,
                    ProductOptions options) {
  const bool direct = result.scalar_type() == type;
  const bool accumulate = options.accumulate;
  const at::Tensor sum = direct ? result : at::empty(result.sizes(), result.options().dtype(type));
  options.accumulate = direct && accumulate;
  for (const Term& term : terms) {
    MultiplyAlike({term.a.to(type), CastWeight(term.b, term.a.scalar_type()).to(type)}, sum,
                  options);
    options = {.scale = options.scale, .accumulate = true};
  }
  if (!direct) accumulate ? result.add_(sum) : result.copy_(sum);
}

}  // namespace

void Multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& result,
              const ProductOptions& options) {
  MultiplyAndSum(Term{a, b}, result, options);
}

void MultiplyAndSum(c10::ArrayRef<Term> terms, const at::Tensor& result,
                    const ProductOptions& options) {
  const int64_t m = result.size(0);
  const int64_t n = result.size(1);
  bool tuned = HasFloatRows(result) && result.stride(1) == 1 && result.numel() > 0;
  bool one_row = m == 1;
  bool empty = false;
  for (const auto& [a, b] : terms) {
    TORCH_CHECK(a.size(0) == m && a.size(1) == b.size(0) && b.size(1) == n &&
                    (!options.bias.defined() || options.bias.numel() == n),
                "cannot multiply ", a.sizes(), " by ", b.sizes(), " into ", result.sizes());
    tuned = tuned && HasFloatRows(a) && HasFloatRows(b) && a.size(1) > 0;
    one_row = one_row && b.stride(0) == 1;
    empty = empty || a.size(1) == 0;
  }
  if (tuned && one_row) return MultiplyRow(terms, result, options);
  if (SuitsSgemm(terms, result)) return MultiplyBy(ParallelSgemm, terms, result, options);
  at::ScalarType type = terms.front().a.scalar_type();
  if (type == at::kBFloat16 && result.is_cpu()) {
    if (tuned && OwnBf16Gemm() != nullptr) {
      const bool amx = CpuBf16Route() == Bf16Route::kAmx;
      return MultiplyBy(amx ? MultiplyBandsByAmx : ParallelBf16Gemm, terms, result, options);
    }
    type = at::kFloat;
  }
  // LibTorch takes a result of one row or column for a bias, which that product cannot have.
  if (type == at::kBFloat16 && result.scalar_type() == at::kFloat && std::min(m, n) > 1 && !empty &&
      HasWideBf16Products(result.device())) {
    return MultiplyWidely(terms, result, options);
  }
  MultiplyCopies(terms, type, result, options);
}

Bf16Route& CpuBf16Route() {
  static Bf16Route route = CanRunAmxGemm()    ? Bf16Route::kAmx
                           : CanRunBf16Gemm() ? Bf16Route::kAvx512
                                              : Bf16Route::kWidened;
  return route;
}

GemmFunction OwnBf16Gemm() {
  if (CpuBf16Route() == Bf16Route::kAmx) return AmxGemm;
  return CpuBf16Route() == Bf16Route::kAvx512 ? Bf16Gemm : nullptr;
}

at::Tensor SumRows(const at::Tensor& matrix) {
  // ATen's pairwise sum is slower, but its error grows less with the number of rows. That error is
  // nothing beside bf16's own.
  constexpr int64_t kMostRows = 1024;
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  const at::ScalarType type = SumType(matrix.scalar_type());
  if (!HasFloatRows(matrix) || matrix.stride(1) != 1 ||
      (rows > kMostRows && matrix.scalar_type() == at::kFloat)) {
    return matrix.sum(0, /*keepdim=*/false, type);
  }
  // Each block of rows has its own sums, whatever the number of threads.
  constexpr int64_t kBlockRows = 128;
  const int64_t blocks = std::max<int64_t>(1, (rows + kBlockRows - 1) / kBlockRows);
  const at::Tensor sums = at::zeros({blocks, columns}, matrix.options().dtype(type));
  const FloatRows in(matrix);
  float* const first = sums.mutable_data_ptr<float>();
  BalancedFor(blocks, kBlockRows * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kBlockRows; row < std::min(rows, end * kBlockRows); ++row) {
      float* sum = first + row / kBlockRows * columns;
      AddRows(in[row], sum, sum, columns);
    }
  });
  for (int64_t i = 1; i < blocks; ++i) AddRows(first + i * columns, first, first, columns);
  return blocks == 1 ? sums[0] : sums[0].clone();
}

at::Tensor AsMatrix(const at::Tensor& x) { return x.detach().reshape({-1, x.size(-1)}); }

}  // namespace baton::kernels::internal
