#include "baton/dist/pipeline/internal/aliases.h"

#include <ATen/ops/_unique.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>

namespace baton::dist::internal {
namespace {

// Reserved names begin with a character that no value's name is likely to have.
constexpr char kBasePrefix[] = "\1base ";
constexpr char kMemoryPrefix[] = "\1memory ";
constexpr char kTable[] = "\1aliases";

using Slots = std::vector<at::Tensor*>;

Slots SlotsOf(module::Values& values) {
  Slots slots;
  for (at::Tensor& value : values.positional) slots.push_back(&value);
  for (auto& [name, value] : values.named) slots.push_back(&value);
  return slots;
}

const at::TensorBase& RootOf(const at::Tensor& value) {
  return value.is_view() ? value._base() : value;
}

// Autograd allows no change in place to a parameter or its views, so those may travel apart.
bool MayChangeInPlace(const at::Tensor& value) {
  if (!value.defined() || value.layout() != at::kStrided || value.is_nested() ||
      value.numel() == 0 || value.is_quantized() || value.is_conj() || value.is_neg() ||
      value._is_zerotensor()) {
    return false;
  }
  const at::TensorBase& root = RootOf(value);
  return !root.requires_grad() || !root.is_leaf();
}

// Values that overlap, and the elements [begin, end) of their storage that they lie in.
struct Overlap {
  int64_t begin;
  int64_t end;
  std::vector<int64_t> members;  // Indices of slots, in rising order.
};

// Whether the members only interleave, as columns of a large matrix do, so that sending all that
// they span would be a waste.
bool OnlyInterleave(const Overlap& overlap, const Slots& slots) {
  int64_t elements = 0;
  for (const int64_t member : overlap.members) elements += slots[member]->numel();
  if (overlap.end - overlap.begin <= 2 * elements) return false;
  std::vector<at::Tensor> places;
  for (const int64_t member : overlap.members) {
    const at::Tensor& value = *slots[member];
    at::Tensor own = at::tensor({value.storage_offset()});
    for (int64_t d = 0; d < value.dim(); ++d) {
      own = own.unsqueeze(1).add(at::arange(value.size(d)).mul_(value.stride(d))).flatten();
    }
    places.push_back(std::get<0>(at::_unique(own)));
  }
  const at::Tensor all = at::cat(places);
  return std::get<0>(at::_unique(all)).numel() == all.numel();
}

std::vector<Overlap> FindOverlaps(const Slots& slots) {
  // Storages are numbered as they appear, so that the order does not depend on addresses.
  std::map<std::pair<const void*, at::ScalarType>, size_t> storages;
  std::vector<std::tuple<size_t, int64_t, int64_t, int64_t>> spans;
  for (int64_t slot = 0; slot < std::ssize(slots); ++slot) {
    const at::Tensor& value = *slots[slot];
    if (!MayChangeInPlace(value)) continue;
    int64_t end = value.storage_offset() + 1;
    for (int64_t d = 0; d < value.dim(); ++d) end += (value.size(d) - 1) * value.stride(d);
    const auto storage = storages.try_emplace(
        {value.storage().unsafeGetStorageImpl(), value.scalar_type()}, storages.size());
    spans.emplace_back(storage.first->second, value.storage_offset(), end, slot);
  }
  std::ranges::sort(spans);
  std::vector<Overlap> overlaps;
  size_t last_storage = 0;
  for (const auto& [storage, begin, end, slot] : spans) {
    if (std::exchange(last_storage, storage) != storage || overlaps.empty() ||
        overlaps.back().end <= begin) {
      overlaps.push_back({begin, end, {}});
    }
    overlaps.back().end = std::max(overlaps.back().end, end);
    overlaps.back().members.push_back(slot);
  }
  std::erase_if(overlaps, [&](const Overlap& overlap) {
    return overlap.members.size() < 2 || OnlyInterleave(overlap, slots);
  });
  for (Overlap& overlap : overlaps) std::ranges::sort(overlap.members);
  return overlaps;
}

enum class Relation : int64_t {
  kNone,       // It shares nothing but memory with the others.
  kIdentical,  // It is the very tensor in the slot `source`.
  kView,       // Its base is in that slot.
  kSibling,    // Its base requires no gradient and is not sent. All with that `source` share it.
};

// Returns how the member in `slot` relates to the others, and the `source` of that relation.
std::pair<Relation, int64_t> Relate(int64_t slot, const Overlap& overlap, const Slots& slots) {
  const at::Tensor& value = *slots[slot];
  const auto first = [&](const auto& matches) {
    const auto found =
        std::ranges::find_if(overlap.members, [&](int64_t m) { return matches(*slots[m]); });
    return found == overlap.members.end() ? slot : *found;
  };
  const int64_t twin = first([&](const at::Tensor& other) { return other.is_same(value); });
  if (twin != slot) return {Relation::kIdentical, twin};
  const int64_t base = first([&](const at::Tensor& other) { return other.is_same(RootOf(value)); });
  if (base != slot) return {Relation::kView, base};
  if (value.requires_grad() || !value.is_view()) return {Relation::kNone, slot};
  return {Relation::kSibling,
          first([&](const at::Tensor& other) { return RootOf(other).is_same(RootOf(value)); })};
}

}  // namespace

void AddBases(module::Values& values) {
  const Slots slots = SlotsOf(values);
  std::vector<at::Tensor> bases;
  for (const Overlap& overlap : FindOverlaps(slots)) {
    for (const int64_t member : overlap.members) {
      const at::Tensor& value = *slots[member];
      const at::Tensor base(RootOf(value));
      if (!value.requires_grad() || base.dtype() != value.dtype()) continue;
      const auto is_base = [&](const at::Tensor& other) { return other.is_same(base); };
      if (std::ranges::none_of(slots, [&](const at::Tensor* slot) { return is_base(*slot); }) &&
          std::ranges::none_of(bases, is_base)) {
        bases.push_back(base);
      }
    }
  }
  for (size_t i = 0; i < bases.size(); ++i) {
    values.named[kBasePrefix + std::to_string(i)] = bases[i];
  }
}

module::Values PackAliases(module::Values values) {
  const Slots slots = SlotsOf(values);
  const std::vector<Overlap> overlaps = FindOverlaps(slots);
  std::vector<int64_t> table;
  for (int64_t index = 0; index < std::ssize(overlaps); ++index) {
    const Overlap& overlap = overlaps[index];
    for (const int64_t slot : overlap.members) {
      const at::Tensor& value = *slots[slot];
      const auto [relation, source] = Relate(slot, overlap, slots);
      table.insert(table.end(),
                   {slot, index, static_cast<int64_t>(relation), source, value.requires_grad(),
                    value.storage_offset() - overlap.begin, value.dim()});
      table.insert(table.end(), value.sizes().begin(), value.sizes().end());
      table.insert(table.end(), value.strides().begin(), value.strides().end());
    }
    values.named[kMemoryPrefix + std::to_string(index)] =
        slots[overlap.members[0]]->detach().as_strided({overlap.end - overlap.begin}, {1},
                                                       overlap.begin);
    for (const int64_t slot : overlap.members) slots[slot]->reset();
  }
  if (!table.empty()) values.named[kTable] = at::tensor(table);
  return values;
}

std::vector<AliasLink> UnpackAliases(module::Values& values) {
  const auto entry = values.named.extract(kTable);
  if (entry.empty()) return {};
  std::vector<at::Tensor> memories;
  while (const auto memory =
             values.named.extract(kMemoryPrefix + std::to_string(memories.size()))) {
    memories.push_back(memory.mapped());
  }
  const Slots slots = SlotsOf(values);
  std::map<int64_t, at::Tensor> sibling_bases;
  std::vector<AliasLink> links;
  const int64_t* word = entry.mapped().const_data_ptr<int64_t>();
  for (const int64_t* const end = word + entry.mapped().numel(); word < end;) {
    at::Tensor& value = *slots.at(*word++);
    const at::Tensor& memory = memories.at(*word++);
    const auto relation = static_cast<Relation>(*word++);
    const int64_t source = *word++;
    const bool requires_grad = *word++ != 0;
    const int64_t offset = memory.storage_offset() + *word++;
    const int64_t dims = *word++;
    const at::IntArrayRef sizes(word, dims), strides(word + dims, dims);
    word += 2 * dims;
    if (relation == Relation::kSibling) {
      const at::Tensor& base = sibling_bases.try_emplace(source, memory.detach()).first->second;
      value = base.as_strided(sizes, strides, offset);
      continue;
    }
    value = memory.as_strided(sizes, strides, offset).detach().requires_grad_(requires_grad);
    if (relation != Relation::kNone) {
      links.push_back({&value, slots.at(source), relation == Relation::kIdentical});
    }
  }
  return links;
}

void Relink(const std::vector<AliasLink>& links, module::Values& values) {
  namespace impl = torch::autograd::impl;
  for (const auto& [value, source, identical] : links) {
    if (identical) {
      *value = *source;
      continue;
    }
    const at::Tensor apart = std::exchange(
        *value, source->as_strided(value->sizes(), value->strides(), value->storage_offset()));
    // Autograd keeps this edge for the view until the memory is changed in place. It wants a view
    // to be the first output of its node, hence the alias.
    if (apart.requires_grad()) impl::set_gradient_edge(*value, impl::gradient_edge(apart.alias()));
  }
  std::erase_if(values.named, [](const auto& item) { return item.first.starts_with(kBasePrefix); });
}

}  // namespace baton::dist::internal
