#include "baton/module/layers.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace baton::module {

Layers& Layers::Append(Entry entry) {
  const int index = static_cast<int>(entries_.size());
  if (entry.factory) {
    if (std::exchange(split_next_, false) && size() > 0) splits_.push_back(size());
    layer_by_name_.emplace(entry.name, size());
    modules_.push_back(index);
  }
  for (const std::string& name : entry.options.reads) uses_[name].reads.push_back(index);
  for (const std::string& name : entry.options.writes) uses_[name].writes.push_back(index);
  entries_.push_back(std::move(entry));
  return *this;
}

Layers& Layers::AddFunction(std::string name, std::function<void(Values&)> function,
                            LayerOptions options) {
  return Append({.name = std::move(name),
                 .options = std::move(options),
                 .factory = nullptr,
                 .function = std::move(function)});
}

Layers& Layers::Split() {
  split_next_ = true;
  return *this;
}

Layers& Layers::Tie(std::string first, std::string second) {
  const auto take = [this](std::string name) -> std::vector<std::string> {
    const auto tie = absl::c_find_if(
        ties_, [&](const auto& names) { return absl::c_linear_search(names, name); });
    if (tie == ties_.end()) return {std::move(name)};
    std::vector<std::string> names = std::move(*tie);
    ties_.erase(tie);
    return names;
  };
  std::vector<std::string> names = take(std::move(first));
  if (!absl::c_linear_search(names, second)) {
    for (std::string& name : take(std::move(second))) names.push_back(std::move(name));
  }
  ties_.push_back(std::move(names));
  return *this;
}

Layers& Layers::Keep(std::string name) {
  uses_[std::move(name)].kept = true;
  return *this;
}

Layers& Layers::Adapt(
    const std::function<void(const std::string& layer, torch::nn::Module& module)>& adapt) {
  for (const int index : modules_) {
    Entry& entry = entries_[index];
    entry.factory = [adapt, name = entry.name, factory = std::move(entry.factory)] {
      internal::ErasedModule made = factory();
      if (made.module != nullptr) adapt(name, *made.module);
      return made;
    };
  }
  return *this;
}

absl::Status Layers::Validate() const {
  if (modules_.empty()) return absl::InvalidArgumentError("the list has no layers");
  std::set<std::string_view> names;
  for (const Entry& entry : entries_) {
    if (!names.insert(entry.name).second) {
      return absl::InvalidArgumentError(absl::StrCat("two layers are named '", entry.name, "'"));
    }
    if (!entry.factory && !entry.function) {
      return absl::InvalidArgumentError(absl::StrCat("function '", entry.name, "' is null"));
    }
    for (const std::string& value : entry.options.optional) {
      if (absl::c_linear_search(entry.options.reads, value)) continue;
      return absl::InvalidArgumentError(absl::StrCat("layer '", entry.name, "' has '", value,
                                                     "' as optional, but not in its reads"));
    }
    std::set<std::string_view> writes;
    for (const std::string& value : entry.options.writes) {
      if (!writes.insert(value).second && value != kAuxiliaryLoss) {
        return absl::InvalidArgumentError(
            absl::StrCat("layer '", entry.name, "' writes '", value, "' twice"));
      }
    }
  }
  for (const auto& tie : ties_) {
    for (const std::string& parameter : tie) {
      if (LayerOf(parameter) < 0) {
        return absl::InvalidArgumentError(
            absl::StrCat("the tied parameter '", parameter, "' begins with no layer's name"));
      }
    }
  }
  return absl::OkStatus();
}

int Layers::LayerOf(std::string_view parameter) const {
  std::string_view prefix = parameter;
  do {
    const size_t dot = prefix.rfind('.');
    prefix = prefix.substr(0, dot == std::string_view::npos ? 0 : dot);
    const auto found = layer_by_name_.find(prefix);
    if (found != layer_by_name_.end()) return found->second;
  } while (!prefix.empty());
  return -1;
}

int Layers::FirstEntry(int layer) const {
  if (layer == 0) return 0;
  return layer < size() ? modules_[layer] : static_cast<int>(entries_.size());
}

bool Layers::WrittenBefore(int layer, const std::string& name) const {
  const auto uses = uses_.find(name);
  return uses != uses_.end() && !uses->second.writes.empty() &&
         uses->second.writes.front() < FirstEntry(layer);
}

bool Layers::NeededAt(int layer, const std::string& name) const {
  const auto uses = uses_.find(name);
  if (name == kAuxiliaryLoss || uses == uses_.end()) return true;
  const auto& [reads, writes, kept] = uses->second;
  const auto read = absl::c_lower_bound(reads, FirstEntry(layer));
  const auto write = absl::c_lower_bound(writes, FirstEntry(layer));
  if (write != writes.end()) return read != reads.end() && *read <= *write;
  if (read != reads.end() || kept) return true;
  // An input, or a value that nothing has read since it was written, may be meant for the loss.
  return writes.empty() || reads.empty() || writes.back() >= reads.back();
}

}  // namespace baton::module
