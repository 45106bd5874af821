// The filters that work on the items of a list, a dict or a string.
#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "baton/lm/text/jinja/access.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/filters.h"
#include "baton/lm/text/jinja/methods.h"
#include "baton/lm/text/jinja/operators.h"
#include "baton/lm/text/jinja/printing.h"
#include "baton/lm/text/jinja/python_string.h"
#include "baton/lm/text/jinja/tests.h"

namespace baton::lm::internal::jinja {
namespace {

Value Generator(Items items) { return Value::Sequence(Kind::kGenerator, std::move(items)); }

// Follows an `attribute` argument, such as "function.name" or 0, from `item`.
Value Follow(Value item, const std::optional<Value>& path,
             const std::optional<Value>& otherwise = std::nullopt) {
  if (!Given(path)) return item;
  const auto step = [&](const Value& key) {
    item = GetItem(item, key);
    if (item.is(Kind::kUndefined) && Given(otherwise)) item = *otherwise;
  };
  if (!path->is(Kind::kString)) {
    step(*path);
    return item;
  }
  for (const std::string_view part : Split(path->string(), ".", -1, Side::kLeft)) {
    int64_t index = 0;
    const bool is_index =
        std::ranges::all_of(part, absl::ascii_isdigit) && absl::SimpleAtoi(part, &index);
    step(is_index ? Value::Int(index) : Value::String(part));
  }
  return item;
}

// Returns the key by which `value` is sorted: a string in lower case, unless `case_sensitive`.
Value SortKey(const Value& value, const std::optional<Value>& case_sensitive) {
  if (Enabled(case_sensitive) || !value.is(Kind::kString)) return value;
  return Value::String(ChangeCase(value.string(), Case::kLower));
}

Value SortedValues(Entries keyed, bool reverse) {
  SortByKey(keyed, reverse);
  Items items;
  for (auto& entry : keyed) items.push_back(std::move(entry.second));
  return Value::List(std::move(items));
}

// The arguments for the filter or test that the positional argument `at` names.
Arguments After(const Arguments& arguments, size_t at) {
  return {.callee = arguments.positional[at].string(),
          .positional = Items(arguments.positional.begin() + at + 1, arguments.positional.end()),
          .named = arguments.named};
}

Value Length(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return Value::Int(value.Length());
}

Value ListFilter(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return Value::List(value.Iterate());
}

Value ItemsFilter(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return Generator(value.is(Kind::kUndefined) ? Items() : Pairs(value));
}

Value First(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  if (value.is(Kind::kGenerator)) {
    if (std::optional<Value> item = value.Next()) return *std::move(item);
  } else if (const Items items = value.Iterate(); !items.empty()) {
    return items.front();
  }
  return Value::Undefined("an empty sequence has no first item");
}

Value Last(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  if (value.is(Kind::kGenerator)) value.FailAs("a list");
  if (value.is(Kind::kString)) return GetItem(value, Value::Int(-1));
  const Items items = value.Iterate();
  return items.empty() ? Value::Undefined("an empty sequence has no last item") : items.back();
}

Value Reverse(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  if (value.is(Kind::kString)) return Slice(value, Value::None(), Value::None(), Value::Int(-1));
  Items items = value.Iterate();
  std::ranges::reverse(items);
  return value.is(Kind::kGenerator) ? Value::List(std::move(items)) : Generator(std::move(items));
}

Value Join(const Value& value, const Arguments& arguments) {
  const auto [between, attribute] = arguments.Bind({"d", "attribute"});
  const std::string text = between ? Str(*between) : "";
  std::string out;
  std::string_view separator;
  for (const Value& item : value.Iterate()) {
    Append(out, std::exchange(separator, text));
    Append(out, Str(Follow(item, attribute)));
  }
  return Value::String(std::move(out));
}

Value Map(const Value& value, const Arguments& arguments) {
  Items items = value.IsTrue() ? value.IterateLazily() : Items();
  if (arguments.positional.empty()) {
    const auto [attribute, otherwise] = arguments.Bind({"attribute", "default"}, 1);
    for (Value& item : items) item = Follow(item, attribute, otherwise);
  } else {
    const Arguments rest = After(arguments, 0);
    // A string's characters are strings, so maps of maps could recurse without end.
    if (rest.callee == "map") Refuse("'map' of 'map'");
    for (Value& item : items) item = FindFilter(rest.callee)(item, rest);
  }
  return Generator(std::move(items));
}

// `select`, `reject`, `selectattr` and `rejectattr`.
template <bool Keep, bool ByAttribute>
Value Select(const Value& value, const Arguments& arguments) {
  constexpr size_t kTestAt = ByAttribute ? 1 : 0;
  std::optional<Value> attribute;
  if (ByAttribute) {
    if (arguments.positional.empty()) Fail("'", arguments.callee, "' needs an attribute");
    attribute = arguments.positional[0];
  }
  const bool has_test = arguments.positional.size() > kTestAt;
  const Arguments rest = has_test ? After(arguments, kTestAt) : Arguments();
  Items kept;
  for (const Value& item : value.IsTrue() ? value.IterateLazily() : Items()) {
    const Value tested = Follow(item, attribute);
    if ((has_test ? FindTest(rest.callee)(tested, rest) : tested.IsTrue()) == Keep) {
      kept.push_back(item);
    }
  }
  return Generator(std::move(kept));
}

Value Sort(const Value& value, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      arguments.Bind({"reverse", "case_sensitive", "attribute"});
  if (attribute && Str(*attribute).find(',') != std::string::npos) {
    Refuse("'sort' by several attributes");
  }
  Entries keyed;
  for (const Value& item : value.Iterate()) {
    // Within a list, as in Jinja, equal keys need no order.
    keyed.emplace_back(Value::List({SortKey(Follow(item, attribute), case_sensitive)}), item);
  }
  return SortedValues(std::move(keyed), Enabled(reverse));
}

Value DictSort(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.Bind({"case_sensitive", "by", "reverse"});
  const bool by_value = by && by->string() == "value";
  if (by && !by_value && by->string() != "key") Fail("'dictsort' sorts by 'key' or 'value'");
  Entries keyed;
  for (const Value& pair : Pairs(value)) {
    keyed.emplace_back(SortKey(pair.items()[by_value ? 1 : 0], case_sensitive), pair);
  }
  return SortedValues(std::move(keyed), Enabled(reverse));
}

Value Unique(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.Bind({"case_sensitive", "attribute"});
  Entries seen;
  Items kept;
  for (const Value& item : value.IterateLazily()) {
    Store(seen, SortKey(Follow(item, attribute), case_sensitive), Value());
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return Generator(std::move(kept));
}

// `min` and `max`.
template <Operator Beats>
Value Extreme(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.Bind({"case_sensitive", "attribute"});
  Value best = Value::Undefined("an empty sequence has no least or greatest item");
  std::optional<Value> best_key;
  for (const Value& item : value.Iterate()) {
    Value key = SortKey(Follow(item, attribute), case_sensitive);
    if (best_key && !Apply(Beats, key, *best_key).IsTrue()) continue;
    best = item;
    best_key = std::move(key);
  }
  return best;
}

Value Sum(const Value& value, const Arguments& arguments) {
  const auto [attribute, start] = arguments.Bind({"attribute", "start"});
  Value total = start.value_or(Value::Int(0));
  for (const Value& item : value.Iterate()) {
    total = Apply(Operator::kAdd, total, Follow(item, attribute));
  }
  // How a sum of floats is rounded depends on Python's version.
  if (total.is(Kind::kFloat) || total.is(Kind::kString))
    Refuse("'sum' of ", total.type_name(), "s");
  return total;
}

}  // namespace

Filter FindSequenceFilter(std::string_view name) {
  static const auto& kFilters = *new std::map<std::string_view, Filter>{
      {"count", Length},
      {"dictsort", DictSort},
      {"first", First},
      {"items", ItemsFilter},
      {"join", Join},
      {"last", Last},
      {"length", Length},
      {"list", ListFilter},
      {"map", Map},
      {"max", Extreme<Operator::kGreater>},
      {"min", Extreme<Operator::kLess>},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"reverse", Reverse},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"sum", Sum},
      {"unique", Unique},
  };
  const auto found = kFilters.find(name);
  return found == kFilters.end() ? nullptr : found->second;
}

}  // namespace baton::lm::internal::jinja
