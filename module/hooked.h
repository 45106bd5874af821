// Forward hooks for modules outside a layer list.
//
//   auto attention = register_module("attention", module::WithHooks("attention", Attention(64)));
//   const module::HookHandle handle = attention->hooks().After(LogNorm);
//
// `torch::nn` calls `forward` directly, so hooks see only the calls that go through the wrapper.
// A hook gets the tensors among the arguments or the result as positional values, also those in
// vectors, optionals, pairs and tuples. It may replace them, but not change their count.
#ifndef BATON_MODULE_HOOKED_H_
#define BATON_MODULE_HOOKED_H_

#include <torch/nn/modules/container/sequential.h>

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/module/hooks.h"
#include "baton/module/internal/tensor_slots.h"
#include "baton/module/wrapper.h"

namespace baton::module {

// What `WithHooks` adds to a module. A clone of the module shares its hooks.
class ModuleHooks {
 public:
  explicit ModuleHooks(std::string name) : name_(std::move(name)), hooks_({name_}) {}

  Hooks& hooks() { return hooks_; }

  // Calls `inner->forward(args...)` with the hooks around it.
  template <typename Impl, typename... Args>
  auto Call(const std::shared_ptr<Impl>& inner, Args&&... args) {
    if (hooks_.empty()) return inner->forward(std::forward<Args>(args)...);
    std::tuple<internal::Replaceable<Args>...> arguments(std::forward<Args>(args)...);
    internal::TensorSlots inputs;
    internal::TensorSlots outputs;
    inputs.Add(arguments);
    Values values{.positional = inputs.Get(), .named = {}};
    // NOLINTNEXTLINE(bugprone-use-after-move): `Lent` touches only those that were not moved.
    const auto forward = [&] {
      inputs.Set(name_, values);
      return std::apply(
          [&](auto&... all) { return inner->forward(internal::Lent<Args>(args, all).get()...); },
          arguments);
    };
    if constexpr (std::is_void_v<decltype(forward())>) {
      hooks_.Run(name_, values, [&] {
        forward();
        values.positional.clear();
      });
    } else {
      std::optional<decltype(forward())> result;
      hooks_.Run(name_, values, [&] {
        outputs.Add(result.emplace(forward()));
        values.positional = outputs.Get();
      });
      outputs.Set(name_, values);
      return std::move(result).value();
    }
  }

 private:
  std::string name_;
  Hooks hooks_;
};

// What `WithLayerHooks` adds to a `Sequential`.
class SequentialHooks {
 public:
  explicit SequentialHooks(const torch::nn::SequentialImpl& sequential)
      : names_(sequential.named_children().keys()), hooks_(names_) {}

  Hooks& hooks() { return hooks_; }

  // Calls each module of `inner` in turn, with its hooks around it.
  template <typename... Args>
  at::Tensor Call(const std::shared_ptr<torch::nn::SequentialImpl>& inner, Args&&... args) {
    if (hooks_.empty()) return inner->forward(std::forward<Args>(args)...);
    std::tuple<internal::Replaceable<Args>...> arguments(std::forward<Args>(args)...);
    internal::TensorSlots inputs;
    inputs.Add(arguments);
    return Run(*inner, inputs, [&](torch::nn::AnyModule& first) {
      return std::apply([&](auto&... all) { return first.any_forward(all...); }, arguments);
    });
  }

 private:
  at::Tensor Run(torch::nn::SequentialImpl& sequential, internal::TensorSlots inputs,
                 absl::FunctionRef<torch::nn::AnyValue(torch::nn::AnyModule&)> call_first) const;

  std::vector<std::string> names_;
  Hooks hooks_;
};

template <typename Impl>
using Hooked = Wrapper<Impl, ModuleHooks>;
using HookedSequential = Wrapper<torch::nn::SequentialImpl, SequentialHooks>;

// Returns a wrapper of `module` whose `hooks()` run around its `forward`, and get `name` as the
// layer's name. `module` is a holder or a shared pointer. Throws `c10::Error` if it is null.
template <typename Held>
auto WithHooks(std::string name, const Held& module) {
  return Wrap(module, ModuleHooks(std::move(name)));
}

// Returns a wrapper whose `hooks()` run around each module of `sequential`, under its name there.
// The wrapper's `forward` returns one tensor. While it has hooks, it throws `c10::Error` if the
// `Sequential` is empty or has grown since this call.
std::shared_ptr<HookedSequential> WithLayerHooks(const torch::nn::Sequential& sequential);

}  // namespace baton::module

#endif  // BATON_MODULE_HOOKED_H_
