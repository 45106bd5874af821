#include "baton/serialization/value.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/tensor_spec.h"

namespace baton::serialization {
namespace {

using Text = std::shared_ptr<const std::string>;
using Items = std::shared_ptr<std::vector<Value>>;

// Equal values hash alike.
size_t HashKey(const Value& key) {
  using enum Value::Kind;
  switch (key.kind()) {
    case kInt:
      return absl::HashOf(key.as_int());
    case kFloat:
      return absl::HashOf(key.as_float());
    case kBigInt:
    case kString:
    case kBytes:
    case kGlobal:
      return absl::HashOf(key.as_string());
    case kTensor:
      return absl::HashOf(&key.tensor().spec());
    default:
      size_t hash = 0;
      for (const Value& item : key.items()) hash = absl::HashOf(hash, HashKey(item));
      return hash;
  }
}

// Calls `visit(key, child)`, where the key is a Value or an index.
template <typename Visit>
void VisitObject(const InertObject& object, Visit&& visit) {
  const auto visit_attributes = [&](const Value& attributes) {
    const bool module = attributes.Find("_parameters") && attributes.Find("_modules");
    for (const auto& [key, value] : attributes.entries()) {
      const std::string_view name = key.is_string() ? key.as_string() : std::string_view();
      if (module && value.is_dict() &&
          (name == "_parameters" || name == "_buffers" || name == "_modules")) {
        for (const auto& [inner_key, inner] : value.entries()) visit(inner_key, inner);
      } else {
        visit(key, value);
      }
    }
  };
  const Value& state = object.state;
  // A class with __slots__ has the state (dict or None, dict of slots).
  const bool slots = state.kind() == Value::Kind::kTuple && state.size() == 2 &&
                     (state.items()[0].is_none() || state.items()[0].is_dict()) &&
                     state.items()[1].is_dict();
  if (slots) {
    for (const Value& part : state.items()) visit_attributes(part);
  } else if (state.is_dict()) {
    visit_attributes(state);
  } else if (!state.is_none()) {
    visit(Value("__state__"), state);
  }
  for (const auto& [key, value] : object.entries) visit(key, value);
  int64_t index = 0;
  for (const Value& item : object.items) visit(Value(index++), item);
  for (const Value& argument : object.arguments) visit(Value(index++), argument);
}

template <typename Visit>
void VisitChildren(const Value& parent, Visit&& visit) {
  if (parent.is_object()) return VisitObject(parent.object(), visit);
  for (const auto& [key, value] : parent.entries()) visit(key, value);
  int64_t index = 0;
  for (const Value& item : parent.items()) visit(Value(index++), item);
}

void FlattenInto(const Value& value, std::vector<Value>& path, std::vector<FlatTensor>& out) {
  if (value.is_tensor()) {
    std::string name;
    for (const Value& key : path) {
      absl::StrAppend(&name, &key == path.data() ? "" : ".", KeyName(key));
    }
    out.push_back({std::move(name), path, value.tensor()});
    return;
  }
  VisitChildren(value, [&](const Value& key, const Value& child) {
    if (child.kind() < Value::Kind::kList) return;
    path.push_back(key);
    FlattenInto(child, path, out);
    path.pop_back();
  });
}

}  // namespace

// A dict. Its index is built by the first lookup, because most dicts are only ever walked.
struct Value::Table {
  explicit Table(std::vector<Entry> initial, Value rest = {})
      : entries(std::move(initial)), instance(std::move(rest)) {}

  // The position of `key`, or the number of entries.
  size_t Position(const Value& key) const {
    if (entries.size() <= 8)
      return std::ranges::find(entries, key, &Entry::first) - entries.begin();
    if (!indexed.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex);
      if (!indexed) {
        index.clear();
        index.reserve(entries.size());
        for (size_t i = 0; i < entries.size(); ++i) index.emplace(HashKey(entries[i].first), i);
        indexed = true;
      }
    }
    for (auto [it, end] = index.equal_range(HashKey(key)); it != end; ++it) {
      if (entries[it->second].first == key) return it->second;
    }
    return entries.size();
  }

  std::vector<Entry> entries;
  Value instance;
  mutable std::mutex mutex;
  mutable std::atomic<bool> indexed = false;
  mutable std::unordered_multimap<size_t, size_t> index;
};

Value::Value(Kind kind, std::string text)
    : kind_(kind), data_(std::make_shared<const std::string>(std::move(text))) {}

Value::Value(Kind kind, std::vector<Value> items)
    : kind_(kind), data_(std::make_shared<std::vector<Value>>(std::move(items))) {}

Value::Value(const at::Tensor& tensor) {
  if (tensor.defined()) *this = LazyTensor(tensor);
}

void Value::WidenIfNegative() {
  const int64_t bits = as_int();
  if (bits >= 0) return;
  std::string bytes(sizeof(bits) + 1, '\0');
  std::memcpy(bytes.data(), &bits, sizeof(bits));
  *this = Value(Kind::kBigInt, std::move(bytes));
}

Value Value::BigInt(std::string bytes) {
  const auto sign = [&](size_t i) { return (bytes[i] & 0x80) != 0 ? '\xff' : '\0'; };
  while (bytes.size() > 1 && bytes.back() == sign(bytes.size() - 2)) bytes.pop_back();
  if (bytes.size() > sizeof(int64_t)) return {Kind::kBigInt, std::move(bytes)};
  int64_t value = !bytes.empty() && sign(bytes.size() - 1) != 0 ? -1 : 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

Value Value::List(std::vector<Value> items) { return {Kind::kList, std::move(items)}; }
Value Value::Tuple(std::vector<Value> items) { return {Kind::kTuple, std::move(items)}; }
Value Value::SetOf(std::vector<Value> items) { return {Kind::kSet, std::move(items)}; }

Value Value::Dict(std::vector<Entry> entries) {
  Value value;
  value.kind_ = Kind::kDict;
  value.data_ = std::make_shared<Table>(std::move(entries));
  return value;
}

Value Value::Object(InertObject object) {
  Value value;
  value.kind_ = Kind::kObject;
  value.data_ = std::make_shared<const InertObject>(std::move(object));
  return value;
}

Value Value::DictSubclass(InertObject object) {
  Value dict = Dict(std::move(object.entries));
  dict.MutableTable().instance =
      Object({.type = std::move(object.type), .state = std::move(object.state)});
  return dict;
}

void Value::Require(bool ok, std::string_view wanted) const {
  if (ok) return;
  throw std::invalid_argument(absl::StrCat("expected ", wanted, ", but found the ",
                                           serialization::ToString(kind_), " ", ToString(60)));
}

bool Value::as_bool() const {
  Require(is_bool(), "a bool");
  return std::get<int64_t>(data_) != 0;
}

int64_t Value::as_int() const {
  Require(is_int(), "an int");
  return std::get<int64_t>(data_);
}

double Value::as_float() const {
  Require(is_int() || is_float(), "a number");
  return is_int() ? static_cast<double>(as_int()) : std::get<double>(data_);
}

const std::string& Value::as_string() const {
  Require(std::holds_alternative<Text>(data_), "a string");
  return *std::get<Text>(data_);
}

const LazyTensor& Value::tensor() const {
  Require(is_tensor(), "a tensor");
  return std::get<LazyTensor>(data_);
}

const InertObject& Value::object() const {
  Require(is_object(), "an object");
  return *std::get<std::shared_ptr<const InertObject>>(data_);
}

const Value& Value::instance() const {
  static const Value* const none = new Value();
  if (is_tensor() && tensor().spec().instance) return *tensor().spec().instance;
  const auto* table = std::get_if<std::shared_ptr<Table>>(&data_);
  return table && *table ? (*table)->instance : *none;
}

std::span<const Value> Value::items() const {
  const Items* items = std::get_if<Items>(&data_);
  return items && *items ? std::span<const Value>(**items) : std::span<const Value>();
}

std::span<const Value::Entry> Value::entries() const {
  const auto* table = std::get_if<std::shared_ptr<Table>>(&data_);
  return table && *table ? std::span<const Entry>((*table)->entries) : std::span<const Entry>();
}

std::vector<Value::Entry> Value::Children() const {
  std::vector<Entry> children;
  VisitChildren(*this,
                [&](const Value& key, const Value& child) { children.emplace_back(key, child); });
  return children;
}

const Value* Value::Find(const Value& key) const {
  if (is_dict()) {
    const size_t position = std::get<std::shared_ptr<Table>>(data_)->Position(key);
    return position < entries().size() ? &entries()[position].second : nullptr;
  }
  if (is_object()) {
    const Value* found = nullptr;
    VisitObject(object(), [&](const Value& name, const Value& child) {
      if (found == nullptr && name == key) found = &child;
    });
    return found;
  }
  if (!key.is_int() || key.as_int() < 0 || key.as_int() >= std::ssize(items())) return nullptr;
  return &items()[key.as_int()];
}

const Value* Value::FindPath(const std::vector<Value>& path) const {
  const Value* value = this;
  for (size_t i = 0; value != nullptr && i < path.size(); ++i) value = value->Find(path[i]);
  return value;
}

Value::Table& Value::MutableTable() {
  Require(is_dict(), "a dict");
  auto& table = std::get<std::shared_ptr<Table>>(data_);
  if (table.use_count() > 1) table = std::make_shared<Table>(table->entries, table->instance);
  return *table;
}

void Value::Set(Value key, Value value) {
  Table& table = MutableTable();
  const size_t position = table.Position(key);
  if (position < table.entries.size()) {
    table.entries[position].second = std::move(value);
    return;
  }
  if (table.indexed) table.index.emplace(HashKey(key), position);
  table.entries.emplace_back(std::move(key), std::move(value));
}

void Value::Append(Value item) {
  Require(kind_ == Kind::kList, "a list");
  auto& items = std::get<Items>(data_);
  if (items.use_count() > 1) items = std::make_shared<std::vector<Value>>(*items);
  items->push_back(std::move(item));
}

std::optional<Value> Value::Remove(const Value& key) {
  Table& table = MutableTable();
  const auto found = std::ranges::find(table.entries, key, &Entry::first);
  if (found == table.entries.end()) return std::nullopt;
  Value removed = std::move(found->second);
  table.entries.erase(found);
  table.indexed = false;
  return removed;
}

void Value::RemoveIf(absl::FunctionRef<bool(const Value&, const Value&)> unwanted) {
  Require(is_dict(), "a dict");
  std::vector<Entry> kept;
  for (const Entry& entry : entries()) {
    if (!unwanted(entry.first, entry.second)) kept.push_back(entry);
  }
  data_ = std::make_shared<Table>(std::move(kept), instance());
}

Value Value::MapTensors(absl::FunctionRef<Value(const LazyTensor&)> replace) const {
  if (is_tensor()) return replace(tensor());
  if (kind_ < Kind::kList) return *this;
  // Subtrees without tensors stay shared.
  bool changed = false;
  const auto map = [&](Value& value) {
    value = value.MapTensors([&](const LazyTensor& found) {
      changed = true;
      return replace(found);
    });
  };
  if (is_object()) {
    InertObject copy = object();
    map(copy.state);
    for (Entry& entry : copy.entries) map(entry.second);
    std::ranges::for_each(copy.items, map);
    std::ranges::for_each(copy.arguments, map);
    return changed ? Object(std::move(copy)) : *this;
  }
  if (is_dict()) {
    std::vector<Entry> copy(entries().begin(), entries().end());
    for (Entry& entry : copy) map(entry.second);
    Value mapped = *this;
    if (changed) mapped.data_ = std::make_shared<Table>(std::move(copy), instance());
    return mapped;
  }
  std::vector<Value> copy(items().begin(), items().end());
  std::ranges::for_each(copy, map);
  return changed ? Value(kind_, std::move(copy)) : *this;
}

bool operator==(const Value& a, const Value& b) {
  if (a.kind_ != b.kind_) return false;
  if (a.is_tensor()) return &a.tensor().spec() == &b.tensor().spec();
  if (a.is_float()) return a.as_float() == b.as_float();
  if (const auto* number = std::get_if<int64_t>(&a.data_)) {
    return *number == std::get<int64_t>(b.data_);
  }
  if (std::holds_alternative<Text>(a.data_)) return a.as_string() == b.as_string();
  if (a.is_object()) {
    const InertObject& x = a.object();
    const InertObject& y = b.object();
    return x.type == y.type && x.arguments == y.arguments && x.state == y.state &&
           x.items == y.items && x.entries == y.entries;
  }
  return std::ranges::equal(a.items(), b.items()) && std::ranges::equal(a.entries(), b.entries());
}

std::vector<FlatTensor> Flatten(const Value& root) {
  std::vector<FlatTensor> out;
  std::vector<Value> path;
  FlattenInto(root, path, out);
  return out;
}

}  // namespace baton::serialization
