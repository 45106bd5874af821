// Plain versions of the operators that ATen has for CUDA and not for the CPU. Each refuses what
// CUDA's kernel refuses, so a caller's indices and layouts are tested, though the kernel is not.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "baton/tools/testing/simulated/simulated.h"

namespace baton::testing::simulated {
namespace {

using c10::IValue;

// A call's arguments by name, since LibTorch's versions differ in the later ones.
struct Arguments {
  const IValue& operator[](const char* name) const {
    const std::optional<int> index = schema.argumentIndexWithName(name);
    TORCH_CHECK(index, schema.name(), " has no argument ", name);
    return stack[stack.size() - schema.arguments().size() + *index];
  }

  const c10::FunctionSchema& schema;
  const std::vector<IValue>& stack;
};

std::vector<IValue> WideProduct(const Arguments& in) {
  const at::Tensor a = in["mat1"].toTensor(), b = in["mat2"].toTensor(), out = in["out"].toTensor();
  TORCH_CHECK(a.scalar_type() == at::kBFloat16 && b.scalar_type() == at::kBFloat16 &&
                  in["out_dtype"].toScalarType() == at::kFloat &&
                  in["self"].toTensor().is_same(out),
              "the simulated device only adds a bf16 product to fp32 in place");
  return {out.addmm_(a.to(at::kFloat), b.to(at::kFloat), in["beta"].toScalar(),
                     in["alpha"].toScalar())};
}

// One call of flash attention, as dense fp32 matrices for each head over all the tokens.
class Flash {
 public:
  Flash(const Arguments& in, int64_t seed)
      : q_(Heads(in, "query")), k_(Heads(in, "key")), v_(Heads(in, "value")) {
    const at::Tensor bounds = in["cum_seq_q"].toTensor();
    TORCH_CHECK(bounds.scalar_type() == at::kInt && bounds.is_contiguous() &&
                    bounds.equal(in["cum_seq_k"].toTensor()) && in["is_causal"].toBool() &&
                    in["scale"].isNone(),
                "the simulated device has only causal self-attention, with int32 bounds");
    const at::Tensor lengths = bounds.diff().to(at::kLong);
    TORCH_CHECK(bounds[0].item<int>() == 0 && bounds[-1].item<int>() == q_.size(1) &&
                    lengths.max().item<int>() <= std::min(in["max_q"].toInt(), in["max_k"].toInt()),
                "flash attention would leave tokens out");
    const at::Tensor sequence = at::repeat_interleave(lengths);
    const at::Tensor distance = at::arange(q_.size(1)).unsqueeze(1) - at::arange(q_.size(1));
    const int64_t left = in["window_size_left"].toOptional<int64_t>().value_or(-1);
    const at::Tensor visible = sequence.unsqueeze(1).eq(sequence) & distance.ge(0) &
                               distance.le(left < 0 ? q_.size(1) : left);
    scores_ = (q_.bmm(k_.mT()) / Root()).masked_fill(~visible, -INFINITY);
    const double kept = 1 - in["dropout_p"].toDouble();
    mask_ = at::empty_like(scores_).bernoulli_(kept, at::detail::createCPUGenerator(seed)) / kept;
  }

  at::Tensor Result() const { return (scores_.softmax(2) * mask_).bmm(v_).transpose(0, 1); }
  at::Tensor LogSumExp() const { return scores_.logsumexp(2); }

  // For the query, and for the key and the value as repeated for each query head.
  std::vector<at::Tensor> Gradients(const at::Tensor& result_gradient) const {
    const at::Tensor dy = result_gradient.to(at::kFloat).transpose(0, 1);
    const at::Tensor weights = scores_.softmax(2);
    const at::Tensor dweights = dy.bmm(v_.mT()) * mask_;
    const at::Tensor dscores = weights * (dweights - (dweights * weights).sum(2, true)) / Root();
    return {dscores.bmm(k_), dscores.mT().bmm(q_), (weights * mask_).mT().bmm(dy)};
  }

 private:
  static at::Tensor Heads(const Arguments& in, const char* name) {
    const at::Tensor x = in[name].toTensor(), query = in["query"].toTensor();
    TORCH_CHECK(x.dim() == 3 && x.element_size() == 2 && x.dtype() == query.dtype() &&
                    x.size(2) % 8 == 0 && x.size(2) <= 256 && x.stride(2) == 1 &&
                    x.stride(0) % 8 == 0 && x.storage_offset() % 8 == 0 &&
                    query.size(1) % x.size(1) == 0,
                "flash attention cannot take a ", name, " of ", x.dtype(), x.sizes());
    return x.to(at::kFloat).repeat_interleave(query.size(1) / x.size(1), 1).transpose(0, 1);
  }

  double Root() const { return std::sqrt(q_.size(2)); }

  at::Tensor q_, k_, v_, scores_, mask_;
};

std::vector<IValue> FlashForward(const Arguments& in) {
  const at::Tensor state = at::zeros(2, at::kLong);
  if (in["dropout_p"].toDouble() > 0) state.random_(HostGenerator(std::nullopt));
  const Flash flash(in, state[0].item<int64_t>());
  const at::ScalarType type = in["query"].toTensor().scalar_type();
  return {flash.Result().to(type).contiguous(), flash.LogSumExp(), state, at::zeros({}, at::kLong),
          at::empty(0, type)};
}

std::vector<IValue> FlashBackward(const Arguments& in) {
  const Flash flash(in, in["rng_state"].toTensor()[0].item<int64_t>());
  const std::vector<at::Tensor> gradients = flash.Gradients(in["grad_out"].toTensor());
  std::vector<IValue> results;
  for (const char* name : {"query", "key", "value"}) {
    const at::Tensor x = in[name].toTensor();
    const at::Tensor summed = gradients[results.size()].unflatten(0, {x.size(1), -1}).sum(1);
    results.emplace_back(summed.transpose(0, 1).to(x.scalar_type()).contiguous());
  }
  return results;
}

template <std::vector<IValue> (*kCompute)(const Arguments&)>
void Run(const c10::OperatorHandle& op, std::vector<IValue>* stack) {
  RunOnHost(op.schema(), *stack, [&] {
    const std::vector<IValue> results = kCompute({op.schema(), *stack});
    stack->resize(stack->size() - op.schema().arguments().size());
    stack->insert(stack->end(), results.begin(), results.end());
  });
}

}  // namespace

void RegisterGpuOperators() {
  using torch::CppFunction;
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten",
                                             c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  library.impl("addmm.dtype_out", CppFunction::makeFromBoxedFunction<&Run<WideProduct>>());
  library.impl("_flash_attention_forward",
               CppFunction::makeFromBoxedFunction<&Run<FlashForward>>());
  library.impl("_flash_attention_backward",
               CppFunction::makeFromBoxedFunction<&Run<FlashBackward>>());
}

}  // namespace baton::testing::simulated
