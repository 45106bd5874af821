#include "baton/lm/text/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {
namespace {

// The fewest digits that read back as `value`, with an exponent where Python uses one.
std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 40> buffer{};
  std::string text(buffer.data(),
                   std::to_chars(buffer.data(), buffer.data() + buffer.size(), value,
                                 fixed ? std::chars_format::fixed : std::chars_format::scientific)
                       .ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

void AppendQuoted(std::string& out, std::string_view text) {
  const bool use_double = text.find('\'') != text.npos && text.find('"') == text.npos;
  const std::string_view quote = use_double ? "\"" : "'";
  Append(out, quote);
  while (!text.empty()) {
    const std::string_view character = TakeCharacter(text);
    const auto code = static_cast<uint32_t>(CodeOf(character));
    if (character == quote || code == '\\') {
      Append(out, absl::StrCat("\\", character));
    } else if (code == '\n' || code == '\r' || code == '\t') {
      Append(out, code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t");
    } else if (IsPrintable(code)) {
      Append(out, character);
    } else if (code < 0x100) {
      Append(out, absl::StrCat("\\x", absl::Hex(code, absl::kZeroPad2)));
    } else if (code < 0x10000) {
      Append(out, absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4)));
    } else {
      Append(out, absl::StrCat("\\U", absl::Hex(code, absl::kZeroPad8)));
    }
  }
  Append(out, quote);
}

void AppendRepr(std::string& out, const Value& value) {
  std::string_view separator;
  switch (value.kind()) {
    case Kind::kUndefined:
      return Append(out, "Undefined");
    case Kind::kNone:
      return Append(out, "None");
    case Kind::kBool:
      return Append(out, value.IsTrue() ? "True" : "False");
    case Kind::kInt:
      return Append(out, absl::StrCat(value.integer()));
    case Kind::kFloat:
      return Append(out, FloatText(value.number()));
    case Kind::kString:
      if (value.is_markup()) Append(out, "Markup(");
      AppendQuoted(out, value.string());
      if (value.is_markup()) Append(out, ")");
      return;
    case Kind::kList:
    case Kind::kTuple:
      Append(out, value.is(Kind::kList) ? "[" : "(");
      for (const Value& item : value.items()) {
        Append(out, std::exchange(separator, ", "));
        AppendRepr(out, item);
      }
      return Append(out, value.is(Kind::kList) ? "]" : value.Length() == 1 ? ",)" : ")");
    case Kind::kDict:
      Append(out, "{");
      for (const auto& [key, item] : value.entries()) {
        Append(out, std::exchange(separator, ", "));
        AppendRepr(out, key);
        Append(out, ": ");
        AppendRepr(out, item);
      }
      return Append(out, "}");
    default:
      Refuse("printing a ", value.type_name());
  }
}

// The argument that the text between a pair of braces names. `next` counts the empty pairs, and is
// -1 once a pair has held a number.
const Value& FormatField(std::string_view field, const Arguments& arguments, int& next) {
  if (field.find_first_of(":!.[{") != field.npos) Refuse("the format field '{", field, "}'");
  if (!std::ranges::all_of(field, absl::ascii_isdigit)) {
    Budget::Spend(arguments.named.size());
    for (const auto& [name, value] : arguments.named) {
      if (name == field) return value;
    }
    Fail("'format' has no argument '", field, "'");
  }
  if (field.empty() ? next < 0 : next > 0) Fail("'format' cannot mix {} with {0}");
  size_t index = next;
  next = field.empty() ? next + 1 : -1;
  if ((!field.empty() && !absl::SimpleAtoi(field, &index)) ||
      index >= arguments.positional.size()) {
    Fail("'format' has too few arguments");
  }
  return arguments.positional[index];
}

}  // namespace

std::string Str(const Value& value) {
  if (value.is(Kind::kUndefined)) return "";
  if (!value.is(Kind::kString)) return Repr(value);
  Budget::SpendBytes(value.string().size());
  return value.string();
}

std::string Repr(const Value& value) {
  std::string out;
  AppendRepr(out, value);
  return out;
}

std::string FormatPercent(std::string_view format, const Value& values) {
  const Items items = values.is(Kind::kTuple) ? values.Iterate() : Items{values};
  std::string out;
  size_t used = 0;
  for (size_t at = 0; (at = format.find('%')) != format.npos; format.remove_prefix(at + 2)) {
    Append(out, format.substr(0, at));
    const std::string_view conversion = format.substr(at, 2);
    if (conversion == "%%") {
      Append(out, "%");
      continue;
    }
    if (conversion != "%s" && conversion != "%r" && conversion != "%d") {
      Refuse("the format '", conversion, "'");
    }
    if (used == items.size()) Fail("the format has too few arguments");
    const Value& item = items[used++];
    Append(out, conversion == "%s"   ? Str(item)
                : conversion == "%r" ? Repr(item)
                                     : absl::StrCat(item.integer()));
  }
  if (used < items.size()) Fail("the format has too many arguments");
  Append(out, format);
  return out;
}

std::string FormatBraces(std::string_view format, const Arguments& arguments) {
  std::string out;
  int next = 0;
  for (size_t at = 0; (at = format.find_first_of("{}")) != format.npos;) {
    Append(out, format.substr(0, at));
    format.remove_prefix(at);
    if (format.starts_with("{{") || format.starts_with("}}")) {
      Append(out, format.substr(0, 1));
      format.remove_prefix(2);
      continue;
    }
    const size_t close = format.find('}');
    if (close == 0 || close == format.npos) Fail("the format has a single brace");
    Budget::SpendBytes(close);
    Append(out, Str(FormatField(format.substr(1, close - 1), arguments, next)));
    format.remove_prefix(close + 1);
  }
  Append(out, format);
  return out;
}

}  // namespace baton::lm::internal::jinja
