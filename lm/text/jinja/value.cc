#include "baton/lm/text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {
namespace {

struct Generator {
  Items items;
  size_t next = 0;
  bool handed_over = false;
};

}  // namespace

Value::Value(Kind kind, std::shared_ptr<void> data, int depth)
    : kind_(kind), depth_(depth), data_(std::move(data)) {
  if (depth > 0) CheckDepth(depth, kMaxNesting);
}

template <typename T>
T& Value::Data(bool valid, std::string_view wanted) const {
  if (!valid) FailAs(wanted);
  return *static_cast<T*>(data_.get());
}

Value Value::Undefined(std::string why) {
  Budget::SpendBytes(why.size());
  return Value(Kind::kUndefined, std::make_shared<std::string>(std::move(why)));
}

Value Value::Bool(bool value) {
  Value result(Kind::kBool);
  result.bits_ = value ? 1 : 0;
  return result;
}

Value Value::Int(int64_t value) {
  Value result(Kind::kInt);
  result.bits_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Kind::kFloat);
  result.bits_ = std::bit_cast<int64_t>(value);
  return result;
}

Value Value::String(std::string text) {
  CheckTextSize(text.size());
  Budget::SpendBytes(text.size());
  return Value(Kind::kString, std::make_shared<std::string>(std::move(text)));
}

Value Value::Markup(std::string text) {
  Value result = String(std::move(text));
  result.markup_ = true;
  return result;
}

Value Value::Sequence(Kind kind, Items items) {
  CheckItemCount(items.size());
  Budget::Spend(1 + items.size());
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  if (kind == Kind::kGenerator) {
    return Value(kind, std::make_shared<Generator>(Generator{.items = std::move(items)}),
                 depth + 1);
  }
  return Value(kind, std::make_shared<Items>(std::move(items)), depth + 1);
}

Value Value::Dict(Entries entries) {
  CheckItemCount(entries.size());
  Budget::Spend(1 + 2 * entries.size());
  int depth = 0;
  for (const auto& [key, value] : entries) depth = std::max({depth, key.depth_, value.depth_});
  return Value(Kind::kDict, std::make_shared<Entries>(std::move(entries)), depth + 1);
}

Value Value::Namespace(Entries* entries) {
  return Value(Kind::kNamespace, std::shared_ptr<void>(std::shared_ptr<void>(), entries));
}

Value Value::Loop(Attributes attributes) {
  return Value(Kind::kLoop, std::make_shared<Attributes>(std::move(attributes)));
}

Value Value::Function(Callable callable, int depth) {
  Budget::Spend(2);
  return Value(Kind::kFunction, std::make_shared<Callable>(std::move(callable)), depth + 1);
}

std::string_view Value::type_name() const {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"undefined", "none", "bool", "int", "float", "string", "list", "tuple", "range", "dict view",
       "generator", "dict", "namespace", "loop", "function"});
  return kNames[static_cast<size_t>(kind_)];
}

void Value::FailAs(std::string_view wanted) const {
  if (is(Kind::kUndefined) && data_ != nullptr) Fail(*static_cast<std::string*>(data_.get()));
  Fail("expected ", wanted, ", but got ", type_name());
}

int64_t Value::integer() const {
  if (!is_integer()) FailAs("an integer");
  return bits_;
}

double Value::number() const {
  if (!is_number()) FailAs("a number");
  return is_integer() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
}

const std::string& Value::string() const {
  return Data<std::string>(is(Kind::kString), "a string");
}

const Items& Value::items() const { return Data<Items>(has_items(), "a list"); }

const Entries& Value::entries() const {
  return Data<Entries>(is(Kind::kDict) || is(Kind::kNamespace), "a dict");
}

Entries& Value::namespace_entries() const {
  return Data<Entries>(is(Kind::kNamespace), "a namespace");
}

const Attributes& Value::attributes() const { return Data<Attributes>(is(Kind::kLoop), "a loop"); }

const Callable& Value::callable() const {
  return Data<Callable>(is(Kind::kFunction), "a function");
}

bool Value::IsTrue() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !string().empty();
  if (has_items() || is(Kind::kDict)) return Length() > 0;
  return true;
}

size_t Value::Length() const {
  if (is(Kind::kUndefined)) return 0;
  if (is(Kind::kString)) return CountCharacters(string());
  if (is(Kind::kDict)) return entries().size();
  if (is(Kind::kLoop)) return attributes()("length").integer();
  return items().size();
}

Items Value::Iterate() const {
  Items result;
  if (is(Kind::kString)) {
    CheckItemCount(Length());
    for (const std::string_view character : Characters(string())) {
      result.push_back(String(character));
    }
  } else if (is(Kind::kDict)) {
    for (const auto& entry : entries()) result.push_back(entry.first);
  } else if (is(Kind::kGenerator)) {
    while (std::optional<Value> item = Next()) result.push_back(*std::move(item));
  } else if (is(Kind::kLoop)) {
    Refuse("iterating over 'loop'");
  } else if (!is(Kind::kUndefined)) {
    result = items();
  }
  Budget::Spend(result.size());
  return result;
}

std::optional<Value> Value::Next() const {
  auto& generator = Data<Generator>(is(Kind::kGenerator), "a generator");
  if (generator.handed_over) Refuse("reading a generator that another filter reads");
  if (generator.next == generator.items.size()) return std::nullopt;
  return generator.items[generator.next++];
}

Items Value::IterateLazily() const {
  Items result = Iterate();
  if (is(Kind::kGenerator)) static_cast<Generator*>(data_.get())->handed_over = true;
  return result;
}

bool Equal(const Value& left, const Value& right) {
  Budget::Spend(1);
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) {
    // A double does not hold every integer, so the whole parts are compared too.
    if (left.number() != right.number()) return false;
    if (left.kind() == right.kind()) return true;
    return left.number() < 0x1p63 &&
           static_cast<int64_t>(left.number()) == (left.is_integer() ? left : right).integer();
  }
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::kUndefined:
    case Kind::kNone:
      return true;
    case Kind::kString:
      if (left.string().size() != right.string().size()) return false;
      Budget::Spend(left.string().size() / kBytesPerStep);
      return left.string() == right.string();
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
      return std::ranges::equal(left.items(), right.items(), Equal);
    case Kind::kDict:
      return left.Length() == right.Length() &&
             std::ranges::all_of(left.entries(), [&](const auto& entry) {
               const Value* other = Lookup(right.entries(), entry.first);
               return other != nullptr && Equal(entry.second, *other);
             });
    case Kind::kView:
    case Kind::kFunction:
      Refuse("comparing a ", left.type_name(), " with another");
    default:
      return left.SharesWith(right);
  }
}

const Value* Lookup(const Entries& entries, const Value& key) {
  for (const auto& entry : entries) {
    if (Equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

const Value* Lookup(const Entries& entries, std::string_view key) {
  Budget::Spend(entries.size() * (1 + key.size() / kBytesPerStep) / 4);
  for (const auto& entry : entries) {
    if (entry.first.is(Kind::kString) && entry.first.string() == key) return &entry.second;
  }
  return nullptr;
}

void CheckKey(const Value& key) {
  Budget::Spend(1);
  if (key.is(Kind::kList) || key.is(Kind::kDict) || key.is(Kind::kView)) {
    Fail("a ", key.type_name(), " cannot be a key");
  }
  if (key.is(Kind::kTuple)) std::ranges::for_each(key.items(), CheckKey);
}

void Store(Entries& entries, const Value& key, Value value) {
  CheckKey(key);
  for (auto& entry : entries) {
    if (Equal(entry.first, key)) {
      entry.second = std::move(value);
      return;
    }
  }
  entries.emplace_back(key, std::move(value));
}

}  // namespace baton::lm::internal::jinja
