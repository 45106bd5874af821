#include "baton/module/stack.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/nn/module.h>

#include <numeric>
#include <stdexcept>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/module/context.h"
#include "baton/module/internal/extent.h"
#include "baton/module/seeds.h"

namespace baton::module {
namespace {

using internal::Tensors;
namespace impl = torch::autograd::impl;

bool HasHooks(const at::Tensor& parameter) {
  return impl::get_autograd_meta(parameter) != nullptr && !impl::hooks(parameter).empty();
}

std::string FullName(const std::string& layer, const std::string& name) {
  return layer.empty() ? name : absl::StrCat(layer, ".", name);
}

std::vector<std::string> LayerNames(const Layers& layers) {
  std::vector<std::string> names;
  names.reserve(layers.size());
  for (int layer = 0; layer < layers.size(); ++layer) names.push_back(layers.name(layer));
  return names;
}

const at::Tensor& Read(const Values& values, const std::string& name) {
  const auto found = values.named.find(name);
  if (found != values.named.end()) return found->second;
  const auto key = [](std::string* out, const auto& item) { absl::StrAppend(out, item.first); };
  throw std::invalid_argument(absl::StrCat("the named value '", name, "' is missing (present: ",
                                           absl::StrJoin(values.named, ", ", key), ")"));
}

bool IsLeftOut(const Values& values, const LayerOptions& options, const std::string& name) {
  return absl::c_linear_search(options.optional, name) && !values.named.contains(name);
}

void Write(Values& values, const LayerOptions& options, const std::string& name, at::Tensor value) {
  at::Tensor& slot = values.named[name];
  if (name == kAuxiliaryLoss) {
    if (!value.defined() || value.numel() != 1) {
      throw std::invalid_argument(absl::StrCat("its '", name, "' is not a scalar"));
    }
    if (value.dim() > 0) value = value.squeeze();
    // A layer that reads the sum so far returns the new sum, so its write replaces the old one.
    if (slot.defined() && !absl::c_linear_search(options.reads, name)) value = slot + value;
  }
  slot = std::move(value);
}

void RunModule(const internal::ErasedModule& erased, const LayerOptions& options, Values& values) {
  const size_t reads = options.reads.size();
  // How many positional values `forward` gets: the most that it takes of those present, or else the
  // fewest that it needs.
  std::optional<size_t> accepted;
  if (erased.forward_reads) accepted = 0;
  for (size_t count = reads; count < erased.forward.size(); ++count) {
    if (erased.forward[count] && (!accepted || count - reads <= values.positional.size())) {
      accepted = count - reads;
    }
  }
  if (!accepted) {
    throw std::invalid_argument(
        absl::StrCat("its forward cannot be called with ", reads, " or more tensors"));
  }
  if (*accepted > values.positional.size()) {
    throw std::invalid_argument(absl::StrCat("it takes ", *accepted, " positional values, but got ",
                                             values.positional.size()));
  }
  const auto rest = values.positional.begin() + static_cast<ptrdiff_t>(*accepted);
  Tensors arguments(values.positional.begin(), rest);
  for (const std::string& name : options.reads) {
    arguments.push_back(IsLeftOut(values, options, name) ? at::Tensor() : Read(values, name));
  }

  Tensors outputs =
      (erased.forward_reads ? erased.forward_reads : erased.forward[arguments.size()])(arguments);
  if (outputs.size() < options.writes.size()) {
    throw std::invalid_argument(absl::StrCat("it writes ", options.writes.size(),
                                             " named values, but returned ", outputs.size()));
  }
  const size_t unnamed = outputs.size() - options.writes.size();
  for (size_t i = 0; i < options.writes.size(); ++i) {
    Write(values, options, options.writes[i], outputs[unnamed + i]);
  }
  outputs.resize(unnamed);
  outputs.insert(outputs.end(), rest, values.positional.end());
  values.positional = std::move(outputs);
}

// The function sees only what it declared, since only that is sure to reach it on every layout.
void RunFunction(const std::function<void(Values&)>& function, const LayerOptions& options,
                 Values& values) {
  Values seen{.positional = std::move(values.positional), .named = {}};
  for (const std::string& name : options.reads) {
    if (!IsLeftOut(values, options, name)) seen.named[name] = Read(values, name);
  }
  function(seen);
  for (const auto& [name, value] : seen.named) {
    const bool unchanged =
        IsLeftOut(values, options, name)
            ? !value.defined()
            : absl::c_linear_search(options.reads, name) && value.is_same(values.named[name]);
    if (!unchanged && !absl::c_linear_search(options.writes, name)) {
      throw std::invalid_argument(absl::StrCat("it set '", name, "', which is not in its writes"));
    }
  }
  values.positional = std::move(seen.positional);
  for (const std::string& name : options.writes) Write(values, options, name, Read(seen, name));
}

}  // namespace

absl::Status internal::CheckTensorSplit(const Layers& layers, int peers) {
  const TensorSplit& how = layers.tensor_split();
  if (peers == 1 || (how.split && peers <= how.most)) return absl::OkStatus();
  const std::string asked = absl::StrCat("tensor_parallel is ", peers, ", but ");
  if (how.split) {
    return absl::InvalidArgumentError(
        absl::StrCat(asked, how.limit, "; the nearest that works is ", how.most));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      asked, "the model is not made of Baton's nn modules, so its layers cannot be split; ",
      "use shard=parameters or a pipeline on those ranks"));
}

Stack::Stack(Layers layers, c10::Device device)
    : layers_(std::move(layers)), device_(device), hooks_(LayerNames(layers_)) {}

absl::StatusOr<Stack> Stack::Create(const Layers& layers, const StackOptions& options) {
  return CreateDivided(layers, options, {});
}

absl::StatusOr<Stack> Stack::CreateDivided(const Layers& layers, const StackOptions& options,
                                           const internal::Division& division) {
  ABSL_RETURN_IF_ERROR(layers.Validate());
  ABSL_RETURN_IF_ERROR(internal::CheckTensorSplit(layers, division.peers.size));
  std::vector<int> all(layers.size());
  std::iota(all.begin(), all.end(), 0);
  Stack stack(layers, options.device);
  stack.peers_ = division.peers;
  for (const int layer : options.only.value_or(all)) {
    if (layer < 0 || layer >= layers.size()) {
      return absl::OutOfRangeError(absl::StrCat("no layer ", layer, " among ", layers.size()));
    }
    ABSL_ASSIGN_OR_RETURN(stack.modules_[layer], stack.Make(layer, options.seed));
    if (!division.cut) continue;
    ABSL_RETURN_IF_ERROR(
        base::Catching([&] { return stack.CutUntied(layer, options.seed, division); }));
  }
  std::unordered_map<const void*, std::string> names;
  for (const auto& [layer, unused] : stack.modules_) {
    ABSL_RETURN_IF_ERROR(
        base::Catching([&] { return stack.Register(layer, options.seed, names); }));
  }
  // The profiler makes a stack of each layer, and discards the gradients.
  if (!IsProfiling()) {
    ABSL_RETURN_IF_ERROR(base::Catching([&] { return stack.ShareHooks(options.seed); }));
  }
  if (division.cut) {
    ABSL_RETURN_IF_ERROR(base::Catching([&] { stack.CutTied(division); }));
  }
  return stack;
}

absl::StatusOr<internal::ErasedModule> Stack::Make(int layer, uint64_t seed) {
  internal::ErasedModule erased;
  const absl::Status status = base::Catching([&] {
    SeedGenerators(DeriveSeed(seed, layers_.name(layer)), device_);
    erased = layers_.entries_[layers_.modules_[layer]].factory();
    if (erased.module == nullptr) throw std::invalid_argument("its factory returned null");
    if (peers_.size > 1) Split(layer, *erased.module);
    erased.module->to(device_);
  });
  ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("layer '", layers_.name(layer), "'"), status));
  return erased;
}

void Stack::Split(int layer, torch::nn::Module& module) {
  const std::string& prefix = layers_.name(layer);
  const internal::TensorSlices slices = layers_.tensor_split().split(prefix, module, peers_);
  const NamedTensors own = module.named_parameters();
  for (const auto& [name, slice] : slices) {
    (slice.ranges.empty() ? partial_ : sliced_).insert(FullName(prefix, name));
    if (slice.ranges.empty()) continue;
    const internal::Extent extent = internal::Extent::Of(slice);
    TORCH_CHECK(own[name].sizes() == at::IntArrayRef(extent.shape), "the slice of '", name,
                "' does not have the shape of its ranges");
    internal::SetExtent(own[name], extent);
  }
}

absl::Status Stack::CutUntied(int layer, uint64_t seed, const internal::Division& division) {
  const auto& module = modules_.at(layer).module;
  // Whoever else holds the module would find parts in place of its parameters.
  if (module.use_count() > 1 && !module->parameters().empty()) {
    ABSL_ASSIGN_OR_RETURN(internal::ErasedModule again, Make(layer, seed));
    if (again.module == module) {
      return absl::InvalidArgumentError(absl::StrCat(
          "layer '", layers_.name(layer), "' cannot be sharded, since its factory returns the ",
          "same module each time; let it make a new one, or shard only the optimizer"));
    }
    // Keep the newer module, since any handle that the factory holds now points to it.
    modules_[layer] = std::move(again);
  }
  const NamedTensors own = module->named_parameters();
  std::set<const void*> seen;
  for (const auto& tie : layers_.ties()) {
    for (const auto& item : own) {
      if (absl::c_linear_search(tie, FullName(layers_.name(layer), item.key()))) {
        seen.insert(item->unsafeGetTensorImpl());
      }
    }
  }
  for (const auto& item : own) {
    if (!seen.insert(item->unsafeGetTensorImpl()).second) continue;
    division.cut(FullName(layers_.name(layer), item.key()), {item.value()});
  }
  return absl::OkStatus();
}

void Stack::CutTied(const internal::Division& division) const {
  for (const auto& tie : layers_.ties()) {
    const at::Tensor* shared = parameters_.find(tie.front());
    if (shared == nullptr) continue;
    std::vector<at::Tensor> handles = {*shared};
    for (const Handle& handle : tied_) {
      if (handle.name == tie.front()) handles.push_back(handle.tensor);
    }
    division.cut(tie.front(), handles);
  }
}

absl::Status Stack::Register(int layer, uint64_t seed,
                             std::unordered_map<const void*, std::string>& names) {
  const torch::nn::Module& module = *modules_.at(layer).module;
  NamedTensors own;
  for (const auto& item : module.named_parameters()) {
    own.insert(FullName(layers_.name(layer), item.key()), item.value());
  }
  for (const auto& tie : layers_.ties()) {
    for (const std::string& name : tie) {
      if (layers_.LayerOf(name) == layer && !own.contains(name)) {
        return absl::NotFoundError(absl::StrCat("cannot tie '", name, "': its layer has only ",
                                                absl::StrJoin(own.keys(), ", ")));
      }
    }
  }
  for (const auto& item : own) {
    const auto tie = absl::c_find_if(
        layers_.ties(), [&](const auto& tied) { return absl::c_linear_search(tied, item.key()); });
    const auto [twin, is_new] = names.emplace(item->unsafeGetTensorImpl(), item.key());
    if (tie != layers_.ties().end()) {
      ABSL_RETURN_IF_ERROR(TieParameter(*tie, item.key(), item.value(), seed));
    } else if (is_new) {
      parameters_.insert(item.key(), item.value());
    } else if (!own.contains(twin->second)) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", twin->second, "' and '", item.key(),
                       "' are one tensor, which they cannot be on separate ",
                       "ranks; let each factory make its own, and Tie them"));
    }
  }
  for (const auto& item : module.named_buffers()) {
    buffers_.insert(FullName(layers_.name(layer), item.key()), item.value());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<torch::nn::Module>> Stack::FindOrMake(int layer, uint64_t seed) {
  if (auto built = module(layer)) return built;
  ABSL_ASSIGN_OR_RETURN(const internal::ErasedModule made, Make(layer, seed));
  return made.module;
}

absl::Status Stack::TieParameter(const std::vector<std::string>& tie, const std::string& name,
                                 const at::Tensor& parameter, uint64_t seed) {
  const std::string& first = tie.front();
  if (!parameters_.contains(first)) {
    // Another rank may hold the first name's layer. Its seed gives the same value here.
    const int layer = layers_.LayerOf(first);
    ABSL_ASSIGN_OR_RETURN(const auto owner, FindOrMake(layer, seed));
    for (const auto& item : owner->named_parameters()) {
      if (FullName(layers_.name(layer), item.key()) == first) parameters_.insert(first, *item);
    }
    if (!parameters_.contains(first)) {
      return absl::NotFoundError(absl::StrCat("cannot tie '", first, "': no such parameter"));
    }
    if (HasHooks(parameters_[first])) kept_.push_back(owner);
  }
  const at::Tensor& shared = parameters_[first];
  if (shared.is_same(parameter)) return absl::OkStatus();
  if (shared.sizes() != parameter.sizes() || shared.dtype() != parameter.dtype()) {
    return absl::InvalidArgumentError(c10::str("cannot tie '", first, "' (", shared.dtype(),
                                               shared.sizes(), ") and '", name, "' (",
                                               parameter.dtype(), parameter.sizes(), ")"));
  }
  // A module keeps its own handle to a parameter, which cannot be swapped from outside. So the
  // handle stays, and takes the other's data, version and place in the graph.
  const bool trains = shared.requires_grad();
  parameter.set_data(shared);
  parameter.set_requires_grad(trains);
  tied_.push_back({first, parameter, trains, HasHooks(parameter)});
  impl::set_version_counter(parameter, impl::version_counter(shared));
  if (!shared.is_floating_point() && !shared.is_complex()) return absl::OkStatus();
  // Even a frozen parameter gets an accumulator, for when it is unfrozen.
  auto accumulator = impl::grad_accumulator(shared.requires_grad_());
  shared.requires_grad_(trains);
  impl::materialize_autograd_meta(parameter)->grad_accumulator_ = accumulator;
  kept_.push_back(std::make_shared<decltype(accumulator)>(std::move(accumulator)));
  return absl::OkStatus();
}

// Autograd runs only the hooks of the tensor that owns the accumulator. If the first name's factory
// registered none, that tensor is made to run those of the earliest layer of the tie that has any,
// whichever rank holds it. One layer's are enough: a factory that is used twice hooks twice.
absl::Status Stack::ShareHooks(uint64_t seed) {
  std::map<int, std::map<std::string, at::Tensor>> shared_by_layer;
  for (const auto& tie : layers_.ties()) {
    const at::Tensor* shared = parameters_.find(tie.front());
    if (shared == nullptr || HasHooks(*shared)) continue;
    for (size_t i = 1; i < tie.size(); ++i) {
      shared_by_layer[layers_.LayerOf(tie[i])][tie[i]] = *shared;
    }
  }
  for (const auto& [layer, by_name] : shared_by_layer) {
    ABSL_ASSIGN_OR_RETURN(const auto owner, FindOrMake(layer, seed));
    for (const auto& item : owner->named_parameters()) {
      const auto tied = by_name.find(FullName(layers_.name(layer), item.key()));
      if (tied == by_name.end() || !HasHooks(*item) || HasHooks(tied->second)) continue;
      kept_.push_back(owner);
      const at::Tensor& shared = tied->second;
      const bool trains = shared.requires_grad();
      shared.requires_grad_().register_hook([handle = *item](at::Tensor gradient) {
        for (const auto& hook : impl::hooks(handle)) gradient = (*hook)({gradient})[0];
        return gradient;
      });
      shared.requires_grad_(trains);
    }
  }
  return absl::OkStatus();
}

void Stack::FollowTies() const {
  for (Handle& handle : tied_) {
    const at::Tensor& shared = parameters_[handle.name];
    TORCH_CHECK(handle.tensor.is_alias_of(shared), "the tie of '", handle.name,
                "' was broken by converting it; set its type in its layer's factory");
    if (handle.trains != shared.requires_grad()) {
      handle.trains = shared.requires_grad();
      handle.tensor.requires_grad_(handle.trains);
    }
    // The ranks that hold the tie's other layers would know nothing of such a change.
    TORCH_CHECK(handle.tensor.requires_grad() == handle.trains &&
                    (handle.hooked || !HasHooks(handle.tensor)),
                "the tie of '", handle.name, "' was broken by freezing, unfreezing or hooking ",
                "just one of its names; do that to the stack's parameter '", handle.name, "'");
  }
}

Values Stack::Forward(Values values, std::optional<uint64_t> seed) const {
  for (const auto& [layer, unused] : modules_) {
    values = ForwardLayer(layer, std::move(values), seed);
  }
  return values;
}

Values Stack::ForwardLayer(int layer, Values values, std::optional<uint64_t> seed) const {
  const auto built = modules_.find(layer);
  TORCH_CHECK(built != modules_.end(), "layer ", layer, " was not built");
  FollowTies();
  for (int index = layers_.FirstEntry(layer); index < layers_.FirstEntry(layer + 1); ++index) {
    const Layers::Entry& entry = layers_.entries_[index];
    // Reseeding follows the `Before` hooks, so that a hook that draws random numbers does not
    // change what the layer draws.
    const auto reseed = [&] {
      if (seed) SeedGenerators(DeriveSeed(*seed, entry.name), device_);
    };
    try {
      if (entry.function) {
        reseed();
        RunFunction(entry.function, entry.options, values);
      } else {
        hooks_.Run(entry.name, values, [&] {
          reseed();
          RunModule(built->second, entry.options, values);
        });
      }
    } catch (const std::exception& error) {
      throw std::runtime_error(
          absl::StrCat("layer '", entry.name, "': ", base::FromException(error).message()));
    }
  }
  // Only a value that was just read or written can have become unneeded.
  for (int index = layers_.FirstEntry(layer); index < layers_.FirstEntry(layer + 1); ++index) {
    const LayerOptions& options = layers_.entries_[index].options;
    for (const auto* names : {&options.reads, &options.writes}) {
      for (const std::string& name : *names) {
        if (layers_.WrittenBefore(layer + 1, name) && !layers_.NeededAt(layer + 1, name)) {
          values.named.erase(name);
        }
      }
    }
  }
  return values;
}

void Stack::Train(bool on) {
  for (const auto& [layer, erased] : modules_) erased.module->train(on);
}

std::shared_ptr<torch::nn::Module> Stack::module(int layer) const {
  const auto built = modules_.find(layer);
  return built == modules_.end() ? nullptr : built->second.module;
}

}  // namespace baton::module
