#include "baton/module/internal/erased_module.h"

#include <c10/util/Exception.h>
#include <c10/util/Type.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/modules/container/sequential.h>

#include <stdexcept>
#include <string>
#include <typeinfo>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "baton/module/internal/any_values.h"

namespace baton::module::internal {
namespace {

using torch::nn::AnyModule;
using torch::nn::AnyValue;

// An argument that no `forward` takes.
struct Probe {};

// Whether `module` takes one argument for each index, the first of type `Wanted`. `AnyModule` has
// no way to ask that. But it checks the count of its arguments, and then their types, before it
// calls anything, and its error says which type it wanted.
template <typename Wanted, size_t... kIndex>
bool Takes(AnyModule& module, std::index_sequence<kIndex...> /*unused*/) {
  try {
    module.any_forward((static_cast<void>(kIndex), Probe())...);
  } catch (const c10::Error& error) {
    return absl::StrContains(error.msg(),
                             absl::StrCat(" type ", c10::demangle(typeid(Wanted).name()), ", "));
  }
  return false;
}

// Runs `modules`, of which the first takes `arguments`.
template <typename... Args>
Tensors RunChain(std::vector<AnyModule>& modules, Args... arguments) {
  AnyValue value = modules.front().any_forward(std::move(arguments)...);
  for (size_t i = 1; i < modules.size(); ++i) value = modules[i].any_forward(std::move(value));
  Tensors outputs;
  if (!VisitTensors(value, [&](const auto& content) { outputs = Flatten(content); })) {
    throw std::invalid_argument(absl::StrCat("it returned a ",
                                             c10::demangle(value.type_info().name()),
                                             ", but only tensors pass between layers"));
  }
  return outputs;
}

// Lets the chain be called with one tensor for each index, if its first module takes that many, as
// separate arguments or in one container.
template <size_t... kIndex>
void Bind(ErasedModule& erased, const std::shared_ptr<std::vector<AnyModule>>& chain,
          bool takes_vector, std::index_sequence<kIndex...> indices) {
  using Tuple = std::tuple<decltype(static_cast<void>(kIndex), at::Tensor())...>;
  auto& forward = erased.forward[sizeof...(kIndex)];
  if (takes_vector) {
    forward = [chain](const Tensors& in) { return RunChain(*chain, in); };
  } else if (Takes<at::Tensor>(chain->front(), indices)) {
    forward = [chain](const Tensors& in) { return RunChain(*chain, in[kIndex]...); };
  } else if constexpr (sizeof...(kIndex) >= 2 && sizeof...(kIndex) <= 4) {
    if (Takes<Tuple>(chain->front(), std::index_sequence<0>())) {
      forward = [chain](const Tensors& in) { return RunChain(*chain, Tuple(in[kIndex]...)); };
    }
  }
}

ErasedModule EraseChain(std::shared_ptr<torch::nn::Module> module, std::vector<AnyModule> modules) {
  ErasedModule erased{.module = std::move(module), .forward = {}};
  const auto chain = std::make_shared<std::vector<AnyModule>>(std::move(modules));
  const bool takes_vector = Takes<Tensors>(chain->front(), std::index_sequence<0>());
  [&]<size_t... kCount>(std::index_sequence<kCount...> /*unused*/) {
    (Bind(erased, chain, takes_vector, std::make_index_sequence<kCount + 1>()), ...);
  }(std::make_index_sequence<kMostArguments>());
  return erased;
}

}  // namespace

ErasedModule EraseAny(const AnyModule& module) { return EraseChain(module.ptr(), {module}); }

ErasedModule EraseSequential(const std::shared_ptr<torch::nn::SequentialImpl>& sequential) {
  if (sequential == nullptr) return {};
  if (sequential->is_empty()) throw std::invalid_argument("its Sequential is empty");
  return EraseChain(sequential, {sequential->begin(), sequential->end()});
}

}  // namespace baton::module::internal
