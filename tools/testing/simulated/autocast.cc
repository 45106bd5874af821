// Autocast for the simulated device, by CUDA's lists of operators, which differ from the CPU's.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <span>
#include <vector>

#include "baton/tools/testing/simulated/simulated.h"

namespace baton::testing::simulated {
namespace {

using at::autocast::CastPolicy;
using c10::IValue;

constexpr c10::DispatchKey kKey = c10::DispatchKey::AutocastPrivateUse1;

bool IsCast(const IValue& value) {
  return value.isTensor() && at::autocast::is_eligible(value.toTensor(), kType);
}

void CastAll(std::span<IValue> arguments, at::ScalarType type) {
  for (IValue& argument : arguments) {
    if (argument.isTensor()) {
      argument = at::autocast::cached_cast(type, argument.toTensor(), kType);
    } else if (argument.isTensorList()) {
      argument = at::autocast::cached_cast(type, at::TensorList(argument.toTensorVector()), kType);
    }
  }
}

template <CastPolicy kPolicy>
void Cast(const c10::OperatorHandle& op, std::vector<IValue>* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  if (kPolicy == CastPolicy::fp32_set_opt_dtype) {
    IValue& type = arguments[op.schema().argumentIndexWithName("dtype").value_or(0)];
    if (type.isNone() && IsCast(arguments[0])) type = at::kFloat;
  } else {
    const auto is_wide = [](const IValue& value) {
      return IsCast(value) && value.toTensor().scalar_type() == at::kFloat;
    };
    const bool wide = kPolicy == CastPolicy::fp32 ||
                      (kPolicy == CastPolicy::promote && std::ranges::any_of(arguments, is_wide));
    CastAll(arguments, wide ? at::kFloat : at::autocast::get_autocast_dtype(kType));
  }
  op.callBoxed(stack);
}

template <CastPolicy kPolicy>
void Register(torch::Library& library, const std::vector<const char*>& names) {
  for (const char* name : names) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&Cast<kPolicy>>());
  }
}

}  // namespace

void RegisterAutocast() {
  static auto& others = *new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  others.fallback(torch::CppFunction::makeFallthrough());
  static auto& aten = *new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
#define BATON_NAME(op, ...) (#op __VA_OPT__("." #__VA_ARGS__)),
  Register<CastPolicy::lower_precision_fp>(aten, {AT_FORALL_LOWER_PRECISION_FP(BATON_NAME)});
  Register<CastPolicy::fp32>(aten, {AT_FORALL_FP32(BATON_NAME)});
  Register<CastPolicy::fp32_set_opt_dtype>(aten, {AT_FORALL_FP32_SET_OPT_DTYPE(BATON_NAME)});
  Register<CastPolicy::promote>(aten, {AT_FORALL_PROMOTE(BATON_NAME)});
#undef BATON_NAME
}

}  // namespace baton::testing::simulated
