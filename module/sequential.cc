#include "baton/module/sequential.h"

#include <c10/util/Exception.h>

#include <string>
#include <unordered_map>

#include "baton/module/context.h"
#include "baton/module/internal/erased_module.h"

namespace baton::module {
namespace {

torch::nn::AnyModule CloneIfPossible(const torch::nn::AnyModule& module) {
  try {
    torch::nn::AnyModule clone = module.clone();
    // A class that inherits `clone` gives an object of its base, and so a null here.
    return clone.ptr() == nullptr ? module : clone;
  } catch (const c10::Error&) {  // The only way to learn that it is not `Cloneable`.
    return module;
  }
}

}  // namespace

Layers FromSequential(const torch::nn::Sequential& sequential) {
  Layers layers;
  std::unordered_map<const void*, std::string> first_names;
  auto module = sequential->begin();
  for (const std::string& layer : sequential->named_children().keys()) {
    TORCH_CHECK(module != sequential->end(), "'", layer, "' was not added with push_back");
    layers.Add(layer, [held = *module] {
      return internal::EraseAny(IsProfiling() ? CloneIfPossible(held) : held);
    });
    for (const auto& item : module->ptr()->named_parameters()) {
      const std::string name = layer + "." + item.key();
      const auto [first, is_new] = first_names.emplace(item->unsafeGetTensorImpl(), name);
      if (!is_new) layers.Tie(first->second, name);
    }
    ++module;
  }
  return layers;
}

}  // namespace baton::module
