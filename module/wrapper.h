// Changing how a module is called, without changing its names or its saved state.
//
//   struct WithoutGradients {
//     template <typename Impl, typename... Args>
//     auto Call(const std::shared_ptr<Impl>& inner, Args&&... args) {
//       const at::NoGradGuard guard;
//       return inner->forward(std::forward<Args>(args)...);
//     }
//   };
//   auto frozen = module::Wrap(torch::nn::Linear(4, 4), WithoutGradients());
//   register_module("frozen", frozen);  // Its parameters are "frozen.weight" and "frozen.bias".
#ifndef BATON_MODULE_WRAPPER_H_
#define BATON_MODULE_WRAPPER_H_

#include <torch/nn/module.h>

#include <memory>
#include <optional>
#include <ostream>
#include <tuple>
#include <type_traits>
#include <utility>

namespace baton::module {

// The base class of every wrapper. It registers the inner module's parameters, buffers and children
// as its own, and does not register the inner module, so wrapping changes no names.
class WrapperBase : public torch::nn::Module {
 public:
  const std::shared_ptr<torch::nn::Module>& inner_module() const { return inner_; }

  // Takes over what the inner module has registered, replaced or removed since it was wrapped. Call
  // it after such a change; only `to` and `load` do so themselves.
  void Refresh();

  void train(bool on = true) override;
  bool is_training() const noexcept override { return inner_->is_training(); }
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Device device, bool non_blocking = false) override;
  void zero_grad(bool set_to_none = true) override { inner_->zero_grad(set_to_none); }
  void save(torch::serialize::OutputArchive& archive) const override { inner_->save(archive); }
  void load(torch::serialize::InputArchive& archive) override;
  bool is_serializable() const override { return inner_->is_serializable(); }
  void pretty_print(std::ostream& stream) const override { inner_->pretty_print(stream); }

 protected:
  // Throws `c10::Error` if `inner` is null.
  explicit WrapperBase(std::shared_ptr<torch::nn::Module> inner);

 private:
  std::shared_ptr<torch::nn::Module> inner_;
};

bool IsWrapped(const torch::nn::Module& module);

// Returns the module inside all wrappers, or `module` itself if it is not a wrapper.
torch::nn::Module& Unwrap(torch::nn::Module& module);
const torch::nn::Module& Unwrap(const torch::nn::Module& module);

namespace internal {

// The pointer to a module that is given as a holder or as a pointer.
template <typename Held>
auto PointerOf(const Held& held) {
  if constexpr (requires { held.ptr(); }) {
    return held.ptr();
  } else {
    return held;
  }
}

template <typename Impl, typename... Args, size_t... kIndex>
constexpr bool TakesLeading(std::index_sequence<kIndex...> /*unused*/) {
  return requires(Impl& impl) {
    impl.forward(std::declval<std::tuple_element_t<kIndex, std::tuple<Args...>>>()...);
  };
}

template <typename Impl, typename Class, typename Result, typename... Args>
auto SignatureOf(Result (Class::* /*forward*/)(Args...)) {
  constexpr size_t kAllButLast = sizeof...(Args) - (sizeof...(Args) > 0 ? 1 : 0);
  if constexpr (sizeof...(Args) > 0 &&
                TakesLeading<Impl, Args...>(std::make_index_sequence<kAllButLast>())) {
    return std::type_identity<void>();
  } else {
    return std::type_identity<std::decay_t<Result>(Args...)>();
  }
}

// The type of `Impl::forward`, or void if it is overloaded, a template or has default arguments.
template <typename Impl>
struct Signature : std::type_identity<void> {};
template <typename Impl>
  requires requires { SignatureOf<Impl>(&Impl::forward); }
struct Signature<Impl> : decltype(SignatureOf<Impl>(&Impl::forward)) {};

// Gives a wrapper its `forward`. `Sequential` accepts only a `forward` that is not a template, but
// only a template can pass on default arguments. So `forward` is a plain function if `Impl` has a
// single `Signature`, and otherwise a template.
template <typename Self, typename Impl, typename Type = typename Signature<Impl>::type>
struct Forwarding {
  template <typename... Args>
    requires requires(Impl& impl, Args&&... args) { impl.forward(std::forward<Args>(args)...); }
  auto forward(Args&&... args) {
    auto& self = static_cast<Self&>(*this);
    return self.Call(self.inner(), std::forward<Args>(args)...);
  }

 private:
  friend Self;
  Forwarding() = default;
};
template <typename Self, typename Impl, typename Result, typename... Args>
struct Forwarding<Self, Impl, Result(Args...)> {
  Result forward(Args... args) {
    auto& self = static_cast<Self&>(*this);
    return self.Call(self.inner(), std::forward<Args>(args)...);
  }

 private:
  friend Self;
  Forwarding() = default;
};

}  // namespace internal

// A module whose `forward` takes the arguments of `Impl::forward`, and returns `Around::Call(inner,
// args...)`. `Around` is a copyable class, and its other public members are the wrapper's too.
template <typename Impl, typename Around>
class Wrapper final : public WrapperBase,
                      public Around,
                      public internal::Forwarding<Wrapper<Impl, Around>, Impl> {
 public:
  explicit Wrapper(std::shared_ptr<Impl> inner, Around around = {})
      : WrapperBase(inner), Around(std::move(around)), inner_(std::move(inner)) {}

  const std::shared_ptr<Impl>& inner() const { return inner_; }

  // Returns a copy of the wrapper around a clone of the inner module.
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    return std::make_shared<Wrapper>(std::dynamic_pointer_cast<Impl>(inner_->clone(device)),
                                     static_cast<const Around&>(*this));
  }

 private:
  // A `Cloneable` parent calls this to fill the child that its `reset` has made.
  void clone_(torch::nn::Module& other, const std::optional<torch::Device>& device) override {
    const auto copy = std::dynamic_pointer_cast<Wrapper>(other.clone(device));
    TORCH_CHECK(copy != nullptr, "cannot clone a ", other.name(), " into a wrapped ", name());
    if constexpr (std::is_copy_assignable_v<Impl>) {
      *inner_ = *copy->inner_;  // In place, for a parent that also holds the inner module.
      if constexpr (std::is_copy_assignable_v<Around>) static_cast<Around&>(*this) = *copy;
      Refresh();
    } else {
      TORCH_CHECK(false, "cannot clone a ", name(), ", which cannot be assigned");
    }
  }

  std::shared_ptr<Impl> inner_;
};

// Returns a `Wrapper` that calls `module` through `around`. `module` is a holder such as
// `torch::nn::Linear`, or a shared pointer, and is shared, not copied. Throws `c10::Error` if it is
// null.
template <typename Held, typename Around>
auto Wrap(const Held& module, Around around) {
  auto inner = internal::PointerOf(module);
  using Impl = typename decltype(inner)::element_type;
  return std::make_shared<Wrapper<Impl, Around>>(std::move(inner), std::move(around));
}

}  // namespace baton::module

#endif  // BATON_MODULE_WRAPPER_H_
