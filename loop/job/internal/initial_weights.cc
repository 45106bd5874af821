#include "baton/loop/job/internal/initial_weights.h"

#include <iostream>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "baton/base/errors.h"
#include "baton/base/text.h"
#include "baton/module/state.h"

namespace baton::loop::internal {
namespace {

using serialization::KeyMap;
using serialization::LazyTensor;
using Keys = std::set<std::string>;

absl::StatusOr<Keys> UnionOverRanks(const dist::Group& world, const std::vector<std::string>& own) {
  constexpr std::string_view kSeparator("\0", 1);
  ABSL_ASSIGN_OR_RETURN(const auto ranks, world.AllGatherBytes(absl::StrJoin(own, kSeparator)));
  Keys all;
  for (const std::string& joined : ranks) {
    for (const std::string_view key : absl::StrSplit(joined, kSeparator, absl::SkipEmpty())) {
      all.emplace(key);
    }
  }
  return all;
}

std::string List(const Keys& keys) {
  constexpr size_t kMostListed = 20;
  std::vector<std::string> shown;
  for (const std::string& key : keys) {
    if (shown.size() == kMostListed) {
      shown.push_back(absl::StrCat("and ", keys.size() - kMostListed, " more"));
      break;
    }
    shown.push_back(absl::StrCat("'", base::internal::Printable(key), "'"));
  }
  return absl::StrJoin(shown, ", ");
}

// Returns all names of each parameter of `stack` that has several, with the stack's own name first.
std::vector<std::vector<std::string>> SharedNames(const module::Stack& stack) {
  std::map<const void*, std::vector<std::string>> by_tensor;
  for (const auto& item : stack.parameters()) by_tensor[item->unsafeGetTensorImpl()] = {item.key()};
  const auto add = [&](const at::Tensor& tensor, const std::string& name) {
    const auto found = by_tensor.find(tensor.unsafeGetTensorImpl());
    if (found != by_tensor.end() && !absl::c_linear_search(found->second, name)) {
      found->second.push_back(name);
    }
  };
  const module::ModelView model(stack);
  for (const auto& [name, tensor] : model.tied()) add(tensor, name);
  module::VisitState(model,
                     [&](const module::StateEntry& entry) { add(entry.tensor, entry.path); });
  std::vector<std::vector<std::string>> shared;
  for (const auto& [tensor, names] : by_tensor) {
    if (names.size() > 1) shared.push_back(names);
  }
  return shared;
}

// Returns the file's key for `name`, or empty if `keys` does not know the name. It need only know a
// parameter's first name.
std::string KeyOf(const KeyMap& keys, const std::string& name) {
  if (!keys.key) return name;
  return base::Catching([&] { return absl::StatusOr<std::string>(keys.key(name)); }).value_or("");
}

absl::StatusOr<bool> Equal(const LazyTensor& a, const LazyTensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype() || !a.has_data() || !b.has_data())
    return false;
  ABSL_ASSIGN_OR_RETURN(const uint32_t first, a.Crc32());
  ABSL_ASSIGN_OR_RETURN(const uint32_t second, b.Crc32());
  return first == second;
}

}  // namespace

absl::StatusOr<SharedKeys> FindSharedKeys(const serialization::Value& weights,
                                          const module::Stack& stack, const KeyMap& keys) {
  std::map<std::string, LazyTensor> file;
  for (const auto& named : serialization::Flatten(weights)) file.emplace(named.name, named.tensor);
  SharedKeys shared = {.keys = keys};
  std::map<std::string, std::string> loaded_as;
  for (const std::vector<std::string>& names : SharedNames(stack)) {
    if (KeyOf(keys, names.front()).empty()) continue;
    std::string chosen;
    for (const std::string& name : names) {
      const std::string key = KeyOf(keys, name);
      if (key.empty() || key == chosen || !file.contains(key)) continue;
      if (keys.ignore && keys.ignore(key) && name != names.front()) continue;
      if (chosen.empty()) {
        chosen = key;
        loaded_as[names.front()] = name;
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const bool equal, Equal(file.at(chosen), file.at(key)));
      if (equal) shared.copies.push_back(key);
    }
  }
  const auto in_file = [loaded_as](const std::string& name) {
    return loaded_as.contains(name) ? loaded_as.at(name) : name;
  };
  shared.keys.key = [in_file, key = keys.key](const std::string& name) {
    return key ? key(in_file(name)) : in_file(name);
  };
  if (keys.on_load) {
    shared.keys.on_load = [in_file, on_load = keys.on_load](const std::string& name,
                                                            const at::Tensor& tensor) {
      return on_load(in_file(name), tensor);
    };
  }
  return shared;
}

absl::Status CheckInitialWeights(const dist::Group& world, const JobOptions& options,
                                 const serialization::LoadReport& own) {
  std::vector<std::string> own_kept = own.missing;
  for (const auto& misshapen : own.misshapen) own_kept.push_back(misshapen.key);
  ABSL_ASSIGN_OR_RETURN(const Keys loaded, UnionOverRanks(world, own.loaded));
  ABSL_ASSIGN_OR_RETURN(const Keys kept, UnionOverRanks(world, own_kept));
  Keys unused;
  for (const std::string& key : own.unexpected) {
    if (!loaded.contains(key) && !kept.contains(key)) unused.insert(key);
  }

  const std::string file = base::internal::Printable(options.init.native(), std::string::npos);
  if (loaded.empty() && !kept.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat(file, " has none of the model's tensors, which are ", List(kept)));
  }
  const std::string surplus = absl::StrCat(
      file, " has tensors that the model lacks, or ties to a different one: ", List(unused));
  if (!unused.empty() && options.strict_init) return absl::FailedPreconditionError(surplus);
  if (world.rank() != 0) return absl::OkStatus();
  if (!unused.empty()) std::cerr << absl::StrCat("Warning: ", surplus, "\n");
  if (!kept.empty() && options.verbose) {
    std::cerr << absl::StrCat("These keep their initial values, since ", file,
                              " lacks them or has another shape: ", List(kept), "\n");
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
