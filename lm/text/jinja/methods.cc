#include "baton/lm/text/jinja/methods.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/printing.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {
namespace {

// The names of Python's attributes, with a space on each side. They must all be known, because
// `x.name` means the attribute if there is one, and the item or undefined if not.
constexpr std::string_view kStringMethods =
    " capitalize casefold center count encode endswith expandtabs find format format_map index"
    " isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace"
    " istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace"
    " rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title"
    " translate upper zfill ";
constexpr std::string_view kDictMethods = " copy fromkeys get items keys values ";
constexpr std::string_view kDictChangers = " clear pop popitem setdefault update ";
constexpr std::string_view kListChangers = " append clear extend insert pop remove reverse sort ";
constexpr std::string_view kNumberAttributes =
    " as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag"
    " is_integer numerator real to_bytes ";

bool IsAmong(std::string_view name, std::string_view names) {
  if (name.empty() || name.find(' ') != name.npos) return false;
  for (size_t at = names.find(name); at != names.npos; at = names.find(name, at + 1)) {
    if (names[at - 1] == ' ' && names[at + name.size()] == ' ') return true;
  }
  return false;
}

std::optional<std::string_view> OptionalString(const std::optional<Value>& argument) {
  if (!Given(argument)) return std::nullopt;
  return argument->string();
}

Value Strings(const std::vector<std::string_view>& parts) {
  Items items;
  for (const std::string_view part : parts) items.push_back(Value::String(part));
  return Value::List(std::move(items));
}

bool HasAffix(std::string_view text, const Value& affixes, bool prefix) {
  const Items choices = affixes.is(Kind::kTuple) ? affixes.Iterate() : Items{affixes};
  return std::ranges::any_of(choices, [&](const Value& affix) {
    Budget::SpendBytes(affix.string().size());
    return prefix ? text.starts_with(affix.string()) : text.ends_with(affix.string());
  });
}

// `find`, `rfind`, `index` and `rindex`.
Value Position(std::string_view text, std::string_view name, const Arguments& arguments) {
  const auto [part] = arguments.Bind({"sub"}, 1);
  const size_t at =
      name.starts_with('r') ? FindLast(text, part->string()) : Find(text, part->string());
  if (at != text.npos) return Value::Int(CountCharacters(text.substr(0, at)));
  if (name.ends_with("index")) Fail("substring not found");
  return Value::Int(-1);
}

// The methods whose result stays marked if `safe` marked the string.
std::optional<std::string> Reshape(std::string_view text, std::string_view name,
                                   const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const auto [characters] = arguments.Bind({"chars"});
    const Side side = name == "strip" ? Side::kBoth : name == "lstrip" ? Side::kLeft : Side::kRight;
    return std::string(Strip(text, side, OptionalString(characters)));
  }
  if (!IsAmong(name, " lower upper capitalize title ")) return std::nullopt;
  arguments.BindNone();
  return ChangeCase(text, name == "lower"   ? Case::kLower
                          : name == "upper" ? Case::kUpper
                          : name == "title" ? Case::kTitle
                                            : Case::kCapitalized);
}

Value CallDictMethod(const Value& self, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const auto [key, otherwise] = arguments.Bind({"key", "default"}, 1);
    CheckKey(*key);
    const Value* found = Lookup(self.entries(), *key);
    return found != nullptr ? *found : otherwise.value_or(Value::None());
  }
  if (name == "fromkeys") Refuse("the method 'fromkeys'");
  arguments.BindNone();
  if (name == "copy") return Value::Dict(self.entries());
  if (name == "items") return Value::Sequence(Kind::kView, Pairs(self));
  Items items;
  for (const auto& [key, value] : self.entries()) items.push_back(name == "keys" ? key : value);
  return Value::Sequence(Kind::kView, std::move(items));
}

Value CallListMethod(const Value& self, std::string_view name, const Arguments& arguments) {
  if (name == "copy") {
    arguments.BindNone();
    return Value::List(self.items());
  }
  const Value wanted = *arguments.Bind({"value"}, 1)[0];
  const auto matches = [&](const Value& item) { return Equal(item, wanted); };
  if (name == "count") return Value::Int(std::ranges::count_if(self.items(), matches));
  const auto found = std::ranges::find_if(self.items(), matches);
  if (found == self.items().end()) Fail("the value is not in the list");
  return Value::Int(found - self.items().begin());
}

}  // namespace

Value CallStringMethod(const Value& self, std::string_view name, const Arguments& arguments) {
  std::string_view text = self.string();
  if (std::optional<std::string> reshaped = Reshape(text, name, arguments)) {
    return self.is_markup() ? Value::Markup(*std::move(reshaped))
                            : Value::String(*std::move(reshaped));
  }
  if (name == "startswith" || name == "endswith") {
    return Value::Bool(HasAffix(text, *arguments.Bind({"affix"}, 1)[0], name == "startswith"));
  }
  if (self.is_markup()) Refuse("the method '", name, "' of a string that 'safe' marked");
  if (name == "split" || name == "rsplit") {
    const auto [separator, limit] = arguments.Bind({"sep", "maxsplit"});
    return Strings(Split(text, OptionalString(separator), limit ? limit->integer() : -1,
                         name == "split" ? Side::kLeft : Side::kRight));
  }
  if (name == "splitlines") {
    return Strings(SplitLines(text, Enabled(arguments.Bind({"keepends"})[0])));
  }
  if (name == "replace") {
    const auto [old_part, new_part, limit] = arguments.Bind({"old", "new", "count"}, 2);
    return Value::String(
        Replace(text, old_part->string(), new_part->string(), limit ? limit->integer() : -1));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const auto [affix] = arguments.Bind({"affix"}, 1);
    const std::string& part = affix->string();
    if (name == "removeprefix" && text.starts_with(part)) text.remove_prefix(part.size());
    if (name == "removesuffix" && text.ends_with(part)) text.remove_suffix(part.size());
    return Value::String(text);
  }
  if (name == "join") {
    std::string out;
    std::string_view separator;
    for (const Value& item : arguments.Bind({"iterable"}, 1)[0]->Iterate()) {
      Append(out, std::exchange(separator, text));
      Append(out, item.string());
    }
    return Value::String(std::move(out));
  }
  if (name == "count") {
    const auto [part] = arguments.Bind({"sub"}, 1);
    return Value::Int(part->string().empty()
                          ? CountCharacters(text) + 1
                          : Split(text, part->string(), -1, Side::kLeft).size() - 1);
  }
  if (IsAmong(name, " find rfind index rindex ")) return Position(text, name, arguments);
  if (name == "format") return Value::String(FormatBraces(text, arguments));
  Refuse("the method '", name, "'");
}

std::optional<Value> FindMethod(const Value& self, std::string_view name) {
  const auto bind = [&](auto call) {
    return Value::Function([self, call, name = std::string(name)](
                               const Arguments& arguments) { return call(self, name, arguments); },
                           self.depth());
  };
  if ((self.is(Kind::kDict) && IsAmong(name, kDictChangers)) ||
      (self.is(Kind::kList) && IsAmong(name, kListChangers))) {
    return Value::Undefined(absl::StrCat("the sandbox forbids the method '", name, "'"));
  }
  if (self.is(Kind::kDict) && IsAmong(name, kDictMethods)) return bind(CallDictMethod);
  if (self.is(Kind::kString) && IsAmong(name, kStringMethods)) return bind(CallStringMethod);
  if ((self.is_indexed() && (name == "count" || name == "index")) ||
      (self.is(Kind::kList) && name == "copy")) {
    return bind(CallListMethod);
  }
  if (name.starts_with("__") || (self.is_number() && IsAmong(name, kNumberAttributes)) ||
      (self.is_markup() && IsAmong(name, " escape striptags unescape ")) ||
      (self.is(Kind::kRange) && IsAmong(name, " start stop step ")) || self.is(Kind::kView) ||
      (self.is(Kind::kGenerator) &&
       (IsAmong(name, " close send throw ") || name.starts_with("gi_"))) ||
      self.is(Kind::kFunction)) {
    Refuse("the attribute '", name, "' of a ", self.type_name());
  }
  return std::nullopt;
}

Items Pairs(const Value& dict) {
  if (!dict.is(Kind::kDict)) dict.FailAs("a dict");
  Items pairs;
  for (const auto& [key, value] : dict.entries()) pairs.push_back(Value::Tuple({key, value}));
  return pairs;
}

}  // namespace baton::lm::internal::jinja
