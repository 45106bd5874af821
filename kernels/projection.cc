// With h the activation of x, and A the adapters' `lora_a` one above the other, t = c h Aᵀ is one
// product for all the projections. c is the first adapter's scale, so that B needs no scaled copy
// in the usual case of equal scales. Then projection i, with its columns t_i of t and its scale s,
// is
//
//   y_i = h W_iᵀ + t_i (s/c B_i)ᵀ + bias_i,
//
// which is written straight into its columns of the result. Backward, with u_i = s dy_i B_i:
//
//   dh = Σ dy_i W_i + u A,   dW_i = dy_iᵀ h,   dA = uᵀ h,   dB_i = s/c (t_iᵀ dy_i)ᵀ.
//
// Under dropout each adapter sees h through a mask m_i of its own, so the products with A are taken
// one adapter at a time:
//
//   t_i = c (m_i ∘ h) A_iᵀ,   dh = Σ dy_i W_i + Σ m_i ∘ (u_i A_i),   dA_i = u_iᵀ (m_i ∘ h).
#include "baton/kernels/projection.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/List.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/token_projection.h"
#include "baton/kernels/internal/weight_cast.h"

namespace baton::kernels::internal {
namespace {

using Projections = std::vector<Projection>;

// Autograd and the dispatcher take flat lists: x, and then these for each projection.
enum Slot : uint8_t { kWeight, kBias, kLoraA, kLoraB, kSlots };

variable_list Flatten(const at::Tensor& x, const Projections& projections) {
  variable_list tensors = {x};
  for (const Projection& p : projections) {
    tensors.insert(tensors.end(), {p.weight, p.bias, p.lora_a, p.lora_b});
  }
  return tensors;
}

// The operator takes the adapters' scales and masks as one flat list: these for each projection.
enum Number : uint8_t { kScale, kProbability, kSeed, kFirstColumn, kNumbers };

std::vector<double> NumbersOf(const Projections& projections) {
  std::vector<double> numbers;
  for (const Projection& p : projections) {
    const auto& [probability, seed, first_column] = p.lora_mask;
    numbers.insert(numbers.end(), {p.lora_scale, probability, static_cast<double>(seed),
                                   static_cast<double>(first_column)});
  }
  return numbers;
}

size_t IndexOf(size_t projection, Slot slot) { return 1 + projection * kSlots + slot; }

Projections Unflatten(const variable_list& tensors, c10::ArrayRef<double> numbers) {
  Projections projections(numbers.size() / kNumbers);
  for (size_t i = 0; i < projections.size(); ++i) {
    const at::Tensor* p = &tensors.at(IndexOf(i, kLoraB)) - kLoraB;
    const double* n = &numbers[i * kNumbers];
    const DropoutMask mask = {n[kProbability], static_cast<int64_t>(n[kSeed]),
                              static_cast<int64_t>(n[kFirstColumn])};
    projections[i] = {p[kWeight], p[kBias], p[kLoraA], p[kLoraB], n[kScale], mask};
  }
  return projections;
}

bool Drops(const Projection& p) { return p.lora_a.defined() && p.lora_mask.probability > 0; }

bool AnyDrops(const Projections& projections) { return std::ranges::any_of(projections, Drops); }

at::Tensor Reference(const at::Tensor& x, const Projections& projections, Activation activation) {
  const at::Tensor h = Activate(x, activation);
  std::vector<at::Tensor> parts;
  for (const Projection& p : projections) {
    at::Tensor y = at::linear(h, p.weight, p.bias);
    if (p.lora_a.defined()) {
      const at::Tensor kept = Drops(p) ? h.mul(MaskOf(h, p.lora_mask)) : h;
      y = y.add(at::linear(at::linear(kept, p.lora_a), p.lora_b), p.lora_scale);
    }
    parts.push_back(std::move(y));
  }
  return parts.size() == 1 ? parts[0] : at::cat(parts, -1);
}

bool ShapesMatch(const at::Tensor& x, const Projections& projections, Activation activation) {
  const auto has = [](const at::Tensor& tensor, at::IntArrayRef sizes) {
    return tensor.defined() && tensor.sizes() == sizes;
  };
  return std::ranges::all_of(projections, [&](const Projection& p) {
    if (!p.weight.defined() || p.weight.dim() != 2) return false;
    const int64_t out = p.weight.size(0);
    const int64_t in = p.weight.size(1);
    const int64_t rank = p.lora_a.defined() ? p.lora_a.size(0) : 0;
    return x.size(-1) == (activation == Activation::kSwiGlu ? 2 * in : in) &&
           (!p.bias.defined() || has(p.bias, {out})) &&
           (rank == 0 ? !p.lora_b.defined()
                      : has(p.lora_a, {rank, in}) && has(p.lora_b, {out, rank}));
  });
}

// Where each projection lies among the columns of y, and of t.
class Columns {
 public:
  explicit Columns(const Projections& projections) {
    for (const Projection& p : projections) {
      outputs_.push_back(width() + p.weight.size(0));
      ranks_.push_back(rank() + (p.lora_a.defined() ? p.lora_a.size(0) : 0));
    }
  }

  int64_t width() const { return outputs_.back(); }
  int64_t rank() const { return ranks_.back(); }
  at::Tensor OfOutput(const at::Tensor& y, size_t i) const { return Part(y, outputs_, i); }
  at::Tensor OfLowRank(const at::Tensor& t, size_t i) const { return Part(t, ranks_, i); }

 private:
  static at::Tensor Part(const at::Tensor& matrix, const c10::DimVector& bounds, size_t i) {
    return bounds.size() == 2 ? matrix : matrix.slice(1, bounds[i], bounds[i + 1]);
  }

  c10::DimVector outputs_ = {0}, ranks_ = {0};
};

at::Tensor StackLoraA(const Projections& projections) {
  std::vector<at::Tensor> parts;
  for (const Projection& p : projections) {
    if (p.lora_a.defined()) parts.push_back(p.lora_a);
  }
  return parts.size() == 1 ? parts[0] : at::cat(parts);
}

// Returns c: the first nonzero scale among the adapters, or 1 if there is none.
double CommonScale(const Projections& projections) {
  for (const Projection& p : projections) {
    if (p.lora_a.defined() && p.lora_scale != 0) return p.lora_scale;
  }
  return 1;
}

// Returns y and t. The products are in the type of x.
std::tuple<at::Tensor, at::Tensor> LinearOp(const at::Tensor& x,
                                            const c10::List<std::optional<at::Tensor>>& parameters,
                                            c10::ArrayRef<double> numbers, int64_t kind) {
  variable_list tensors = {x};
  for (size_t i = 0; i < parameters.size(); ++i) {
    tensors.push_back(parameters.get(i).value_or(at::Tensor()));
  }
  const Projections projections = Unflatten(tensors, numbers);
  const auto activation = static_cast<Activation>(kind);
  TORCH_CHECK(ArePlain(tensors) && ShapesMatch(x, projections, activation),
              "baton::linear needs floating-point tensors of matching shapes");
  const Columns columns(projections);
  const at::Tensor h = ActivateMatrix(AsMatrix(x), activation);
  const at::Tensor t = at::empty({h.size(0), columns.rank()}, x.options());
  const double common = CommonScale(projections);
  const bool drops = AnyDrops(projections);
  if (columns.rank() > 0 && !drops) Multiply(h, StackLoraA(projections).t(), t, {.scale = common});

  c10::DimVector sizes(x.sizes());
  sizes.back() = columns.width();
  const at::Tensor result = at::empty(sizes, x.options());
  const at::Tensor y = AsMatrix(result);
  for (size_t i = 0; i < projections.size(); ++i) {
    const Projection& p = projections[i];
    std::vector<Term> terms = {{h, p.weight.t()}};
    if (p.lora_a.defined()) {
      const at::Tensor b = p.lora_scale == common ? p.lora_b : p.lora_b.mul(p.lora_scale / common);
      const at::Tensor low_rank = columns.OfLowRank(t, i);
      if (drops) Multiply(Masked(h, p.lora_mask), p.lora_a.t(), low_rank, {.scale = common});
      terms.push_back({low_rank, b.t()});
    }
    MultiplyAndSum(terms, columns.OfOutput(y, i), {.bias = p.bias});
  }
  return {result, t};
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "linear(Tensor x, Tensor?[] parameters, float[] numbers, int activation) -> "
      "(Tensor, Tensor)");
  library.impl("linear", c10::DispatchKey::CompositeExplicitAutograd, &LinearOp);
}

struct Call {
  variable_list tensors;
  std::vector<double> numbers;
  Activation activation;
};

std::tuple<at::Tensor, at::Tensor> CallOp(const Call& call) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("baton::linear", "")
                             .typed<decltype(LinearOp)>();
  c10::List<std::optional<at::Tensor>> parameters;
  parameters.reserve(call.tensors.size());
  for (size_t i = 1; i < call.tensors.size(); ++i) parameters.push_back(IfDefined(call.tensors[i]));
  return op.call(call.tensors[0], parameters, call.numbers, static_cast<int64_t>(call.activation));
}

// Those of `values` whose counterparts in `tensors` are defined. Autograd takes no others.
variable_list WhereDefined(const variable_list& values, const variable_list& tensors) {
  variable_list kept;
  kept.reserve(values.size() + 1);
  for (size_t i = 0; i < values.size(); ++i) {
    if (tensors[i].defined()) kept.push_back(values[i]);
  }
  return kept;
}

// One backward pass. `saved` is the flat list of tensors, and then t.
class Backward {
 public:
  Backward(AutogradContext* context, const variable_list& saved, const Projections& projections,
           const at::Tensor& dy)
      : context_(context),
        saved_(saved),
        projections_(projections),
        columns_(projections),
        dy_(AsMatrix(dy)),
        gradients_(saved.size() - 1) {}

  variable_list Run(Activation activation) && {
    // Nothing here is differentiated, and a view costs less if autograd does not track it.
    const at::AutoDispatchBelowADInplaceOrView untracked_views;
    const at::Tensor x = AsMatrix(saved_[0]);
    const bool needs_h = Trains(kWeight) || Trains(kLoraA);
    const at::Tensor u = LowRankGradient();
    at::Tensor h;
    if (context_->needs_input_grad(0)) {
      gradients_[0] =
          ActivateMatrixBackward(x, activation, HiddenGradient(u), needs_h ? &h : nullptr)
              .view(saved_[0].sizes());
    } else if (needs_h) {
      h = ActivateMatrix(x, activation);
    }
    for (size_t i = 0; i < projections_.size(); ++i) {
      const at::Tensor dy = columns_.OfOutput(dy_, i);
      Deliver(i, kBias, [dy](at::Tensor& gradient, bool overwrite) {
        AddScaled(SumRows(dy))(gradient, overwrite);
      });
      Deliver(i, kWeight, [dy, h](at::Tensor& gradient, bool overwrite) {
        Multiply(dy.t(), h, gradient, {.accumulate = !overwrite});
      });
    }
    if (Trains(kLoraA) || Trains(kLoraB)) DeliverToAdapters(u, h);
    return std::move(gradients_);
  }

 private:
  bool Trains(size_t projection, Slot slot) const {
    const at::Tensor& parameter = saved_[IndexOf(projection, slot)];
    return parameter.defined() && parameter.requires_grad();
  }

  bool Trains(Slot slot) const {
    for (size_t i = 0; i < projections_.size(); ++i) {
      if (Trains(i, slot)) return true;
    }
    return false;
  }

  void Deliver(size_t projection, Slot slot, module::GradientWork work) {
    if (!Trains(projection, slot)) return;
    const size_t index = IndexOf(projection, slot);
    const size_t input = std::ranges::count_if(c10::ArrayRef(saved_).slice(0, index),
                                               [](const at::Tensor& x) { return x.defined(); });
    gradients_[index] = ParameterGradient(context_, input, saved_[index], std::move(work));
  }

  at::Tensor LowRankGradient() const {
    if (columns_.rank() == 0) return {};
    at::Tensor u = at::empty({dy_.size(0), columns_.rank()}, dy_.options());
    for (size_t i = 0; i < projections_.size(); ++i) {
      const Projection& p = projections_[i];
      if (!p.lora_a.defined()) continue;
      Multiply(columns_.OfOutput(dy_, i), p.lora_b, columns_.OfLowRank(u, i),
               {.scale = p.lora_scale});
    }
    return u;
  }

  at::Tensor HiddenGradient(const at::Tensor& u) const {
    std::vector<Term> terms;
    terms.reserve(projections_.size() + 1);
    for (size_t i = 0; i < projections_.size(); ++i) {
      terms.push_back({columns_.OfOutput(dy_, i), projections_[i].weight});
    }
    const bool drops = AnyDrops(projections_);
    if (u.defined() && !drops) terms.push_back({u, StackLoraA(projections_)});
    at::Tensor dh = at::empty({dy_.size(0), projections_[0].weight.size(1)}, dy_.options());
    MultiplyAndSum(terms, dh);
    if (!drops) return dh;
    const at::Tensor unmasked = at::empty(dh.sizes(), dh.options());
    for (size_t i = 0; i < projections_.size(); ++i) {
      const Projection& p = projections_[i];
      if (!p.lora_a.defined()) continue;
      Multiply(columns_.OfLowRank(u, i), p.lora_a, unmasked);
      AddMasked(unmasked, p.lora_mask, dh);
    }
    return dh;
  }

  // These gradients are small, so they are computed at once: work that is put off then holds no
  // activation. Each has the rank as its rows, so that the large operand is not transposed.
  void DeliverToAdapters(const at::Tensor& u, const at::Tensor& h) {
    const auto product = [](const at::Tensor& thin, const at::Tensor& wide, double scale) {
      const at::Tensor sum = at::empty({thin.size(1), wide.size(1)},
                                       wide.options().dtype(SumType(wide.scalar_type())));
      Multiply(thin.t(), wide, sum, {.scale = scale});
      return sum.t();
    };
    const at::Tensor t = saved_.back().detach();
    const bool drops = AnyDrops(projections_);
    const at::Tensor all_da = Trains(kLoraA) && !drops ? product(u, h, 1) : at::Tensor();
    for (size_t i = 0; i < projections_.size(); ++i) {
      if (Trains(i, kLoraA)) {
        const at::Tensor da =
            drops ? product(columns_.OfLowRank(u, i), Masked(h, projections_[i].lora_mask), 1)
                  : columns_.OfLowRank(all_da, i);
        Deliver(i, kLoraA, AddScaled(da.t()));
      }
      if (!Trains(i, kLoraB)) continue;
      const at::Tensor db = product(columns_.OfLowRank(t, i), columns_.OfOutput(dy_, i),
                                    projections_[i].lora_scale / CommonScale(projections_));
      Deliver(i, kLoraB, AddScaled(db));
    }
  }

  AutogradContext* context_;
  const variable_list& saved_;
  const Projections& projections_;
  Columns columns_;
  at::Tensor dy_;
  variable_list gradients_;
};

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  // The list shows autograd the call's tensors.
  static at::Tensor forward(AutogradContext* context, at::TensorList /*inputs*/, const Call& call) {
    const auto [y, t] = CallOp(call);
    variable_list saved = call.tensors;
    // A recomputation can skip its last operator only if none of that one's results is saved.
    saved.push_back(t.numel() > 0 ? t : at::Tensor());
    context->save_for_backward(std::move(saved));
    context->saved_data["numbers"] = call.numbers;
    context->saved_data["activation"] = static_cast<int64_t>(call.activation);
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const std::vector<double> numbers = context->saved_data["numbers"].toDoubleVector();
    const auto activation = static_cast<Activation>(context->saved_data["activation"].toInt());
    const auto reference = [&](variable_list in) {
      for (at::Tensor& tensor : in) {
        if (tensor.defined()) tensor = CastWeight(tensor, saved[0].scalar_type());
      }
      return Reference(in[0], Unflatten(in, numbers), activation);
    };
    variable_list gradients = WhereDefined(
        c10::GradMode::is_enabled()
            ? DifferentiableGradients({saved.begin(), saved.end() - 1}, saved.size() - 1,
                                      incoming[0], reference)
            : Backward(context, saved, Unflatten(saved, numbers), ResultGradient(incoming))
                  .Run(activation),
        saved);
    gradients.emplace_back();  // For the call.
    return gradients;
  }
};

}  // namespace

at::Tensor Project(const at::Tensor& x, const std::vector<Projection>& projections,
                   Activation activation) {
  TORCH_CHECK(!projections.empty(), "Project needs a projection");
  Call call = {.tensors = Flatten(x, projections), .activation = activation};
  const std::optional<at::ScalarType> type = ProductType(call.tensors);
  if (!type || !ShapesMatch(x, projections, activation)) {
    return Reference(x, projections, activation);
  }
  call.tensors[0] = x.to(*type);
  if (!c10::GradMode::is_enabled() && CanProjectToken(call.tensors[0], projections)) {
    return ProjectToken(call.tensors[0], projections, activation);
  }
  call.numbers = NumbersOf(projections);
  if (!c10::GradMode::is_enabled()) return std::get<0>(CallOp(call));
  return LinearFunction::apply(at::TensorList(WhereDefined(call.tensors, call.tensors)), call);
}

}  // namespace baton::kernels::internal
