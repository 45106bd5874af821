#include "baton/module/state.h"

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <optional>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "baton/module/internal/nearest.h"
#include "baton/module/stack.h"
#include "baton/module/wrapper.h"

namespace baton::module {
namespace {

void Visit(const std::string& path, const torch::nn::Module& outer,
           absl::FunctionRef<void(const StateEntry&)> visit) {
  const torch::nn::Module& module = Unwrap(outer);
  const std::string prefix = path.empty() ? "" : path + ".";
  for (const auto& item : module.named_parameters(/*recurse=*/false)) {
    visit({prefix + item.key(), item.key(), item.value(), &module, /*is_buffer=*/false});
  }
  for (const auto& item : module.named_buffers(/*recurse=*/false)) {
    visit({prefix + item.key(), item.key(), item.value(), &module, /*is_buffer=*/true});
  }
  for (const auto& child : module.named_children()) {
    Visit(prefix + child.key(), *child.value(), visit);
  }
}

const char* Kind(bool is_buffer) { return is_buffer ? "buffer" : "parameter"; }

absl::StatusOr<StateEntry> Find(const ModelView& model, std::string_view path, bool is_buffer) {
  std::optional<StateEntry> found;
  bool other_kind = false;
  std::vector<std::string> paths;
  VisitState(model, [&](const StateEntry& entry) {
    if (entry.is_buffer != is_buffer) {
      other_kind |= entry.path == path;
    } else if (entry.path == path) {
      found = entry;
    } else {
      paths.push_back(entry.path);
    }
  });
  if (found) return *std::move(found);
  if (other_kind) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", path, "' is a ", Kind(!is_buffer), ", not a ", Kind(is_buffer)));
  }
  return absl::NotFoundError(
      absl::StrCat("no ", Kind(is_buffer), " '", path, "'", internal::SuggestNearest(path, paths)));
}

}  // namespace

ModelView::ModelView(const torch::nn::Module& module) : roots_{{"", &module}} {}

ModelView::ModelView(const Stack& stack) {
  for (int layer = 0; layer < stack.layers().size(); ++layer) {
    if (const auto module = stack.module(layer)) {
      roots_.emplace_back(stack.layers().name(layer), module.get());
    }
  }
  for (const auto& tie : stack.layers().ties()) {
    if (const at::Tensor* shared = stack.parameters().find(tie.front())) {
      for (const std::string& name : tie) tied_.emplace_back(name, *shared);
    }
  }
}

void VisitState(const ModelView& model, absl::FunctionRef<void(const StateEntry&)> visit) {
  for (const auto& [path, module] : model.roots()) Visit(path, *module, visit);
}

absl::StatusOr<StateEntry> FindParameter(const ModelView& model, std::string_view path) {
  return Find(model, path, /*is_buffer=*/false);
}

absl::StatusOr<StateEntry> FindBuffer(const ModelView& model, std::string_view path) {
  return Find(model, path, /*is_buffer=*/true);
}

std::map<std::string, size_t> OptimizerGroups(const ModelView& model,
                                              const torch::optim::Optimizer& optimizer) {
  std::unordered_map<const void*, size_t> groups;
  for (size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    for (const at::Tensor& parameter : optimizer.param_groups()[group].params()) {
      groups.emplace(parameter.unsafeGetTensorImpl(), group);
    }
  }
  std::map<std::string, size_t> by_path;
  const auto add = [&](const std::string& path, const at::Tensor& tensor) {
    const auto group = groups.find(tensor.unsafeGetTensorImpl());
    if (group != groups.end()) by_path[path] = group->second;
  };
  VisitState(model, [&](const StateEntry& entry) { add(entry.path, entry.tensor); });
  // The parameter that a tie stands for may belong to a layer on another rank.
  for (const auto& [path, tensor] : model.tied()) add(path, tensor);
  return by_path;
}

}  // namespace baton::module
