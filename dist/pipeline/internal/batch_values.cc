#include "baton/dist/pipeline/internal/batch_values.h"

#include <algorithm>
#include <vector>

#include "baton/dist/pipeline/internal/envelope.h"

namespace baton::dist::internal {
namespace {

int64_t VersionOf(const at::Tensor& value) {
  return value.defined() && !value.is_inference() ? value._version() : 0;
}

bool ShareStorage(const at::Tensor& a, const at::Tensor& b) {
  return a.has_storage() && b.has_storage() && a.is_alias_of(b);
}

}  // namespace

BatchValues::BatchValues(const module::Values& batch, const module::Layers& layers, int first_layer,
                         module::Values& values) {
  for (const auto& [name, value] : batch.named) {
    if (layers.WrittenBefore(first_layer, name)) continue;
    if (values.named.emplace(name, value).second) {
      loaded_.emplace(name, Loaded{value, VersionOf(value)});
    } else {
      received_.insert(name);
    }
  }
}

void BatchValues::DropUnsent(const module::Layers& layers, int next_layer,
                             module::Values& values) const {
  std::map<std::string, at::Tensor> unchanged;
  std::erase_if(values.named, [&](const auto& item) {
    const auto& [name, value] = item;
    if (layers.WrittenBefore(next_layer, name) || received_.contains(name)) return false;
    const auto loaded = loaded_.find(name);
    if (loaded == loaded_.end()) return true;
    const bool same =
        value.is_same(loaded->second.tensor) && VersionOf(value) == loaded->second.version;
    if (same) unchanged.insert(item);
    return same;
  });
  const std::vector<at::Tensor> sent = Contents(values);
  for (const auto& item : unchanged) {
    const auto shares = [&](const at::Tensor& other) { return ShareStorage(other, item.second); };
    if (std::ranges::any_of(sent, shares)) values.named.insert(item);
  }
}

}  // namespace baton::dist::internal
