#include "baton/module/layers.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace baton::module {

Layers& Layers::Append(Entry entry) {
  if (entry.factory) modules_.push_back(static_cast<int>(entries_.size()));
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
  splits_.push_back(size());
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
  kept_.push_back(std::move(name));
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
  int longest = -1;
  for (int layer = 0; layer < size(); ++layer) {
    const bool begins = name(layer).empty() || absl::StartsWith(parameter, name(layer) + ".");
    if (begins && (longest < 0 || name(layer).size() > name(longest).size())) longest = layer;
  }
  return longest;
}

int Layers::FirstEntry(int layer) const {
  if (layer == 0) return 0;
  return layer < size() ? modules_[layer] : static_cast<int>(entries_.size());
}

bool Layers::WrittenBefore(int layer, const std::string& name) const {
  return std::any_of(entries_.begin(), entries_.begin() + FirstEntry(layer),
                     [&](const Entry& e) { return absl::c_linear_search(e.options.writes, name); });
}

bool Layers::NeededAt(int layer, const std::string& name) const {
  if (name == kAuxiliaryLoss) return true;
  const auto first = entries_.begin() + FirstEntry(layer);
  for (auto entry = first; entry != entries_.end(); ++entry) {
    if (absl::c_linear_search(entry->options.reads, name)) return true;
    if (absl::c_linear_search(entry->options.writes, name)) return false;
  }
  if (absl::c_linear_search(kept_, name)) return true;
  // A value that was written and that nothing has read can only be meant for the loss.
  for (auto entry = std::reverse_iterator(first); entry != entries_.rend(); ++entry) {
    if (absl::c_linear_search(entry->options.writes, name)) return true;
    if (absl::c_linear_search(entry->options.reads, name)) return !WrittenBefore(layer, name);
  }
  return true;
}

}  // namespace baton::module
