// Baton's matrix products beside the libraries that LibTorch holds, on one thread, on the shapes of
// SmolLM2's and GPT-2's linear layers. Each iteration takes another layer's weights, as a step
// does, so that they do not come from the core's cache.
//
// "Forward" is one product, of weights that are already in the operands' type. `brgemm` also gets
// them packed beforehand, and leaves its sums in fp32. "Train" is a layer's three products, with
// fp32 weights and gradients, and includes the casts that a library needs for those. The bf16 cases
// run only on a processor with bf16 instructions.
#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mkldnn_linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "baton/kernels/allocator.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/sgemm.h"
#include "benchmark/benchmark.h"

namespace baton::kernels::internal {
namespace {

constexpr int64_t kTokens = 1024;
constexpr int64_t kLayers = 16;
// `brgemm` computes a block of this many rows and columns at a time.
constexpr int64_t kBlock = 64;

struct Layer {
  int64_t in, out;
  at::ScalarType type;
};

// Given x[tokens, in] and weight[out, in], returns what computes y[tokens, out].
using Product = std::function<at::Tensor()>;
using Library = Product (*)(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& y);

Product ByBaton(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& y) {
  return [=] {
    if (x.scalar_type() == at::kFloat) {
      const int64_t depth = x.size(1);
      const GemmTerm term = {{x.const_data_ptr(), /*bf16=*/false, depth},
                             {weight.const_data_ptr(), /*bf16=*/false, 1, depth},
                             depth};
      Sgemm({x.size(0), y.size(1), {&term, 1}, y.mutable_data_ptr(), y.size(1)});
    } else {
      Multiply(x, weight.t(), y);
    }
    return y;
  };
}

// MKL in fp32, and oneDNN in bf16.
Product ByATen(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& y) {
  return [=, result = y]() mutable { return at::mm_out(result, x, weight.t()); };
}

Product ByOneDnn(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& /*y*/) {
  return [x = x.to_mkldnn(), weight = weight.to_mkldnn()] { return at::mkldnn_linear(x, weight); };
}

template <typename T>
void MultiplyBlocks(const at::Tensor& x, const at::Tensor& panels, const at::Tensor& sums) {
  constexpr bool kPairs = sizeof(T) == 2;
  const int64_t in = x.size(1), out = sums.size(1);
  for (int64_t j = 0; j < out; j += kBlock) {
    for (int64_t i = 0; i < kTokens; i += kBlock) {
      at::native::cpublas::brgemm(kBlock, kBlock, in, in, kBlock, out, /*add_C=*/false,
                                  x.const_data_ptr<T>() + i * in,
                                  panels.const_data_ptr<T>() + j * in,
                                  sums.mutable_data_ptr<float>() + i * out + j, kPairs);
    }
  }
  at::native::cpublas::brgemm_release(kPairs);
}

Product ByBrgemm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& y) {
  const bool bf16 = x.scalar_type() == at::kBFloat16;
  // Panels of columns. In bf16, neighbours in depth are interleaved.
  const at::Tensor panels =
      weight.view({y.size(1) / kBlock, kBlock, -1, bf16 ? 2 : 1}).transpose(1, 2).contiguous();
  static const at::Tensor room = at::empty({kTokens << 12});
  at::Tensor sums = room.narrow(0, 0, y.numel()).view(y.sizes());
  return [=] {
    (bf16 ? MultiplyBlocks<at::BFloat16> : MultiplyBlocks<float>)(x, panels, sums);
    return sums;
  };
}

void CountFlops(benchmark::State& state, Layer layer, int products) {
  state.counters["flops"] = {2.0 * static_cast<double>(products * kTokens * layer.in * layer.out),
                             benchmark::Counter::kIsIterationInvariantRate};
}

void TimeForward(benchmark::State& state, Library library, Layer layer) {
  const at::Tensor x = at::randn({kTokens, layer.in}, layer.type);
  const at::Tensor y = at::empty({kTokens, layer.out}, layer.type);
  const at::Tensor weight = at::randn({layer.out, layer.in}, layer.type);
  std::vector<Product> products(kLayers);
  for (Product& product : products) product = library(x, weight.clone(), y);
  const at::Tensor expected = x.to(at::kFloat).mm(weight.to(at::kFloat).t());
  if (!products[0]().to_dense().to(at::kFloat).allclose(expected, 1e-2, 1e-2)) {
    return state.SkipWithError("the product is wrong");
  }
  int64_t turn = 0;
  for ([[maybe_unused]] auto _ : state) products[turn++ % kLayers]();
  CountFlops(state, layer, 1);
}

void TimeTrain(benchmark::State& state, bool ours, Layer layer) {
  at::Tensor x = at::randn({kTokens, layer.in}, layer.type);
  at::Tensor dx = x.clone(), y = at::empty({kTokens, layer.out}, layer.type);
  const at::Tensor weights = at::randn({layer.out, layer.in}).repeat({kLayers, 1, 1});
  const at::Tensor gradients = weights.clone();
  int64_t turn = 0;
  for ([[maybe_unused]] auto _ : state) {
    const at::Tensor weight = weights[turn % kLayers], gradient = gradients[turn % kLayers];
    if (ours) {
      Multiply(x, weight.t(), y);
      Multiply(y, weight, dx);
      Multiply(y.t(), x, gradient);
    } else {
      const at::Tensor cast = weight.to(layer.type);
      at::mm_out(y, x, cast.t());
      at::mm_out(dx, y, cast);
      gradient.copy_(y.t().mm(x));
    }
    ++turn;
  }
  CountFlops(state, layer, 3);
}

void RegisterAll() {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    if (type == at::kBFloat16 && OwnBf16Gemm() == nullptr) continue;
    for (const Layer layer :
         {Layer{576, 1536, type}, Layer{1536, 576, type}, Layer{768, 3072, type}}) {
      const std::string shape = std::string(type == at::kFloat ? "/fp32/" : "/bf16/") +
                                std::to_string(layer.in) + "/" + std::to_string(layer.out);
      const auto add = [&](const std::string& name, auto time, auto contender) {
        benchmark::RegisterBenchmark(name, time, contender, layer)->Unit(benchmark::kMillisecond);
      };
      add("Forward" + shape + "/baton", TimeForward, ByBaton);
      add("Forward" + shape + "/aten", TimeForward, ByATen);
      add("Forward" + shape + "/brgemm", TimeForward, ByBrgemm);
      if (type == at::kFloat) {
        add("Forward" + shape + "/onednn", TimeForward, ByOneDnn);
      } else {
        add("Train" + shape + "/baton", TimeTrain, true);
        add("Train" + shape + "/aten", TimeTrain, false);
      }
    }
  }
}

}  // namespace
}  // namespace baton::kernels::internal

int main(int argc, char** argv) {
  baton::kernels::UseCachingAllocator();
  at::set_num_threads(1);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  baton::kernels::internal::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
}
