// Each kernel beside the ATen code that it replaces, forward and backward, on one thread. The
// parameters have gradient sinks, as in a pipeline, and both sides use the caching allocator.
#include <ATen/Parallel.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "baton/kernels/adamw.h"
#include "baton/kernels/allocator.h"
#include "baton/kernels/attention.h"
#include "baton/kernels/cross_entropy.h"
#include "baton/kernels/embedding.h"
#include "baton/kernels/layer_norm.h"
#include "baton/kernels/linear.h"
#include "baton/module/gradient_sink.h"
#include "benchmark/benchmark.h"

namespace baton::kernels {
namespace {

using Tensors = std::vector<at::Tensor>;

// The first of `shapes` is the input's, and the others are the parameters'.
void Train(benchmark::State& state, const std::vector<std::vector<int64_t>>& shapes, double flops,
           const std::function<at::Tensor(const Tensors&)>& forward) {
  Tensors leaves;
  std::deque<module::GradientSink> sinks;
  for (const auto& shape : shapes) {
    leaves.push_back(at::randn(shape).mul_(leaves.empty() ? 1 : 0.02).requires_grad_());
    if (leaves.size() > 1) sinks.emplace_back(leaves.back());
  }
  const at::Tensor dy = at::randn(forward(leaves).sizes());
  forward(leaves).backward(dy);
  for ([[maybe_unused]] auto _ : state) {
    leaves[0].mutable_grad().reset();
    forward(leaves).backward(dy);
  }
  if (flops > 0) state.counters["flops"] = {flops, benchmark::Counter::kIsIterationInvariantRate};
}

void TimeLinear(benchmark::State& state, bool ours, int64_t tokens, int64_t in, int64_t out) {
  Train(state, {{tokens, in}, {out, in}, {out}}, 6.0 * static_cast<double>(tokens * in * out),
        [&](const Tensors& t) {
          return ours ? Linear(t[0], t[1], t[2]) : at::linear(t[0], t[1], t[2]);
        });
}

void TimeGeluLinear(benchmark::State& state, bool ours, int64_t tokens, int64_t in, int64_t out) {
  Train(state, {{tokens, in}, {out, in}, {out}}, 6.0 * static_cast<double>(tokens * in * out),
        [&](const Tensors& t) {
          return ours ? GeluLinear(t[0], t[1], t[2])
                      : at::linear(at::gelu(t[0], "tanh"), t[1], t[2]);
        });
}

void TimeLayerNorm(benchmark::State& state, bool ours, int64_t tokens, int64_t width) {
  Train(state, {{tokens, width}, {width}, {width}}, 0, [&](const Tensors& t) {
    return ours ? LayerNorm(t[0], t[1], t[2]) : at::layer_norm(t[0], {width}, t[1], t[2]);
  });
}

void TimeAttention(benchmark::State& state, bool ours, int64_t sequences, int64_t length,
                   int64_t heads) {
  Train(state, {{sequences, length, 3 * heads * 64}}, 0, [&](const Tensors& t) {
    if (ours) return CausalAttention(t[0], heads);
    const Tensors parts = t[0].unflatten(2, {3, heads, -1}).unbind(2);
    return at::scaled_dot_product_attention(parts[0].transpose(1, 2), parts[1].transpose(1, 2),
                                            parts[2].transpose(1, 2), {}, 0, /*is_causal=*/true)
        .transpose(1, 2)
        .flatten(2);
  });
}

void TimeHead(benchmark::State& state, bool ours, int64_t tokens, int64_t width, int64_t classes) {
  const at::Tensor target = at::randint(classes, {tokens}, at::kLong);
  Train(state, {{tokens, width}, {classes, width}},
        6.0 * static_cast<double>(tokens * width * classes), [&](const Tensors& t) {
          return ours ? LinearCrossEntropy(t[0], t[1], target)
                      : at::cross_entropy_loss(at::linear(t[0], t[1]), target);
        });
}

void TimeEmbedding(benchmark::State& state, bool ours, int64_t tokens, int64_t width,
                   int64_t rows) {
  const at::Tensor indices = at::randint(rows, {tokens}, at::kLong);
  Train(state, {{1}, {rows, width}}, 0, [&](const Tensors& t) {
    return ours ? Embedding(t[1], indices) : at::embedding(t[1], indices);
  });
}

// Against LibTorch's fused kernel, with a factor on the gradients as under clipping.
void TimeAdamW(benchmark::State& state, bool ours, int64_t size) {
  const at::Tensor parameter = at::ones({size});
  parameter.mutable_grad() = at::ones({size});
  const at::Tensor average = at::zeros({size});
  const at::Tensor square = at::zeros({size});
  const at::Tensor one = at::ones({});
  AdamW optimizer(Tensors{parameter});
  optimizer.step();
  for ([[maybe_unused]] auto _ : state) {
    if (ours) {
      optimizer.ScaleNextGradients(0.5);
      optimizer.step();
    } else {
      at::_fused_adamw_({parameter}, {parameter.grad()}, {average}, {square}, {}, {one}, 1e-3, 0.9,
                        0.999, 0.01, 1e-8, /*amsgrad=*/false, /*maximize=*/false, one);
    }
  }
}

template <typename Time, typename... Sizes>
void Compare(std::string name, Time time, Sizes... sizes) {
  ((name += "/" + std::to_string(sizes)), ...);
  for (const bool ours : {false, true}) {
    benchmark::RegisterBenchmark(name + (ours ? "/baton" : "/aten"), time, ours, sizes...)
        ->Unit(benchmark::kMillisecond);
  }
}

void RegisterAll() {
  Compare("Linear", TimeLinear, 512, 256, 768);
  Compare("Linear", TimeLinear, 128, 768, 3072);
  Compare("Linear", TimeLinear, 4096, 1024, 1024);
  Compare("GeluLinear", TimeGeluLinear, 512, 1024, 256);
  Compare("LayerNorm", TimeLayerNorm, 512, 256);
  Compare("Attention", TimeAttention, 4, 128, 4);
  Compare("Attention", TimeAttention, 1, 1024, 4);
  Compare("Attention", TimeAttention, 1, 8192, 1);
  Compare("Head", TimeHead, 128, 768, 50257);
  Compare("Head", TimeHead, 2048, 128, 50257);
  Compare("Embedding", TimeEmbedding, 128, 768, 50257);
  Compare("AdamW", TimeAdamW, 40'000'000);
}

}  // namespace
}  // namespace baton::kernels

int main(int argc, char** argv) {
  baton::kernels::UseCachingAllocator();
  at::set_num_threads(1);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  baton::kernels::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
}
