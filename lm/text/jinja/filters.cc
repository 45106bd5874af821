#include "baton/lm/text/jinja/filters.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/json.h"
#include "baton/lm/text/jinja/methods.h"
#include "baton/lm/text/jinja/operators.h"
#include "baton/lm/text/jinja/printing.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {
namespace {

Value AsString(const Value& value) {
  return value.is(Kind::kString) ? value : Value::String(Str(value));
}

Value StringFilter(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return AsString(value);
}

Value Trim(const Value& value, const Arguments& arguments) {
  return CallStringMethod(AsString(value), "strip", arguments);
}

Value Lower(const Value& value, const Arguments& arguments) {
  return CallStringMethod(AsString(value), "lower", arguments);
}

Value Upper(const Value& value, const Arguments& arguments) {
  return CallStringMethod(AsString(value), "upper", arguments);
}

Value Capitalize(const Value& value, const Arguments& arguments) {
  return CallStringMethod(AsString(value), "capitalize", arguments);
}

// Unlike for Python's `title`, only spaces, hyphens and opening brackets start a word.
Value Title(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  const std::string text = Str(value);
  std::string out;
  std::string word;
  const auto finish_word = [&] {
    if (word.empty()) return;
    std::string_view rest = word;
    Append(out, ChangeCase(TakeCharacter(rest), Case::kUpper));
    Append(out, ChangeCase(rest, Case::kLower));
    word.clear();
  };
  for (const std::string_view character : Characters(text)) {
    if (IsSpace(CodeOf(character)) || character.find_first_of("-({[<") == 0) {
      finish_word();
      out += character;
    } else {
      word += character;
    }
  }
  finish_word();
  return Value::String(std::move(out));
}

Value Safe(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return Value::Markup(Str(value));
}

Value Escape(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return value.is_markup() ? value : Value::Markup(EscapeHtml(Str(value)));
}

Value ReplaceFilter(const Value& value, const Arguments& arguments) {
  const auto [old_part, new_part, limit] = arguments.Bind({"old", "new", "count"}, 2);
  return Value::String(
      Replace(Str(value), Str(*old_part), Str(*new_part), Given(limit) ? limit->integer() : -1));
}

Value Indent(const Value& value, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.Bind({"width", "first", "blank"});
  if (value.is_markup() || (width && width->is_markup())) {
    Refuse("'indent' with a string that 'safe' marked");
  }
  const std::string indentation = Indentation(width.value_or(Value::Int(4)));
  const std::string text = value.string() + "\n";
  const std::vector<std::string_view> lines = SplitLines(text, /*keep_ends=*/false);
  std::string out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) Append(out, "\n");
    if (i == 0 ? Enabled(first) : Enabled(blank) || !lines[i].empty()) Append(out, indentation);
    Append(out, lines[i]);
  }
  return Value::String(std::move(out));
}

Value Format(const Value& value, const Arguments& arguments) {
  if (!arguments.named.empty()) Refuse("'format' with named arguments");
  return Apply(Operator::kModulo, AsString(value), Value::Tuple(arguments.positional));
}

Value Default(const Value& value, const Arguments& arguments) {
  const auto [otherwise, if_false] = arguments.Bind({"default_value", "boolean"});
  if (!value.is(Kind::kUndefined) && (!Enabled(if_false) || value.IsTrue())) return value;
  return otherwise ? *otherwise : Value::String(std::string());
}

// The number that `value` is or spells, or nothing if Python would find none.
std::optional<Value> AsNumber(const Value& value) {
  if (value.is_number()) return value;
  if (value.is(Kind::kUndefined)) value.FailAs("a number");
  if (!value.is(Kind::kString)) return std::nullopt;
  const std::string_view text = Strip(value.string(), Side::kBoth);
  Budget::Spend(text.size());
  if (std::ranges::any_of(text, [](char c) { return c == '_' || !absl::ascii_isascii(c); })) {
    Refuse("reading a number from text with '_' or characters outside ASCII");
  }
  if (text.find_first_of("xX(") != text.npos) return std::nullopt;
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Value::Int(integer);
  if (double number = 0; absl::SimpleAtod(text, &number)) return Value::Float(number);
  return std::nullopt;
}

Value IntFilter(const Value& value, const Arguments& arguments) {
  const auto [otherwise] = arguments.Bind({"default"});
  const std::optional<Value> number = AsNumber(value);
  if (!number || std::isnan(number->number())) return otherwise.value_or(Value::Int(0));
  if (number->is_integer()) return Value::Int(number->integer());
  if (std::abs(number->number()) >= 0x1p63) Refuse("an integer of more than 63 bits");
  return Value::Int(static_cast<int64_t>(number->number()));
}

Value FloatFilter(const Value& value, const Arguments& arguments) {
  const auto [otherwise] = arguments.Bind({"default"});
  const std::optional<Value> number = AsNumber(value);
  return number ? Value::Float(number->number()) : otherwise.value_or(Value::Float(0));
}

Value Abs(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  if (!value.is_integer()) return Value::Float(std::abs(value.number()));
  return value.integer() < 0 ? Negate(value) : Value::Int(value.integer());
}

}  // namespace

Filter FindFilter(std::string_view name) {
  static const auto& kFilters = *new std::map<std::string_view, Filter>{
      {"abs", Abs},           {"capitalize", Capitalize},
      {"d", Default},         {"default", Default},
      {"e", Escape},          {"escape", Escape},
      {"float", FloatFilter}, {"format", Format},
      {"indent", Indent},     {"int", IntFilter},
      {"lower", Lower},       {"replace", ReplaceFilter},
      {"safe", Safe},         {"string", StringFilter},
      {"title", Title},       {"tojson", ToJson},
      {"trim", Trim},         {"upper", Upper},
  };
  const auto found = kFilters.find(name);
  const Filter filter = found != kFilters.end() ? found->second : FindSequenceFilter(name);
  if (filter == nullptr) Refuse("the filter '", name, "'");
  return filter;
}

}  // namespace baton::lm::internal::jinja
