#include "baton/lm/text/jinja/json.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/operators.h"
#include "baton/lm/text/jinja/printing.h"
#include "baton/lm/text/jinja/python_string.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal::jinja {
namespace {

Value Convert(const nlohmann::ordered_json& json, int& depth) {
  if (json.is_string()) return Value::String(json.get<std::string>());
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_float()) return Value::Float(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    Refuse("an integer of more than 63 bits");
  }
  if (json.is_number()) return Value::Int(json.get<int64_t>());
  if (!json.is_structured()) return Value::None();
  const Nested nested(depth, kMaxNesting);
  if (json.is_array()) {
    Items items;
    for (const auto& item : json) items.push_back(Convert(item, depth));
    return Value::List(std::move(items));
  }
  Entries entries;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    entries.emplace_back(Value::String(entry.key()), Convert(entry.value(), depth));
  }
  return Value::Dict(std::move(entries));
}

struct JsonWriter {
  void Write(const Value& value, int level) {
    if (value.is(Kind::kString)) return WriteString(value.string());
    if (!value.is(Kind::kList) && !value.is(Kind::kTuple) && !value.is(Kind::kDict)) {
      return Append(out, Scalar(value));
    }
    const bool is_dict = value.is(Kind::kDict);
    Append(out, is_dict ? "{" : "[");
    Entries entries = is_dict ? value.entries() : Entries();
    if (sort_keys) SortByKey(entries, /*reverse=*/false);
    for (size_t i = 0; i < value.Length(); ++i) {
      if (i > 0) Append(out, item_separator);
      BreakLine(level + 1);
      if (is_dict) {
        const Value& key = entries[i].first;
        WriteString(key.is(Kind::kString) ? key.string() : Scalar(key));
        Append(out, key_separator);
      }
      Write(is_dict ? entries[i].second : value.items()[i], level + 1);
    }
    if (value.IsTrue()) BreakLine(level);
    Append(out, is_dict ? "}" : "]");
  }

  static std::string Scalar(const Value& value) {
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.IsTrue() ? "true" : "false";
    if (!value.is_number()) value.FailAs("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return Repr(value);
  }

  void WriteString(std::string_view text) {
    constexpr std::string_view kEscaped = "\"\\\n\r\t\b\f";
    constexpr std::string_view kEscapes = "\"\\nrtbf";
    const auto write_unit = [&](uint32_t unit) {
      absl::StrAppend(&out, "\\u", absl::Hex(unit, absl::kZeroPad4));
    };
    Budget::SpendBytes(8 * text.size());
    out += '"';
    while (!text.empty()) {
      const std::string_view character = TakeCharacter(text);
      const char32_t code = CodeOf(character);
      if (const size_t at = kEscaped.find(character[0]); at != kEscaped.npos) {
        out += {'\\', kEscapes[at]};
      } else if (code >= ' ' && (code < 0x7f || !ensure_ascii)) {
        out += character;
      } else if (code < 0x10000) {
        write_unit(code);
      } else {
        write_unit(0xd800 + ((code - 0x10000) >> 10));
        write_unit(0xdc00 + (code & 0x3ff));
      }
    }
    Append(out, "\"");
  }

  void BreakLine(int level) {
    if (!indent) return;
    Append(out, "\n");
    for (int i = 0; i < level; ++i) Append(out, *indent);
  }

  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  std::string out;
};

}  // namespace

absl::StatusOr<Value> FromJson(const nlohmann::ordered_json& json) {
  try {
    int depth = 0;
    return Convert(json, depth);
  } catch (const Error& error) {
    return absl::Status(error.code, error.what());
  }
}

Value ToJson(const Value& value, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.Bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonWriter writer = {.ensure_ascii = Enabled(ensure_ascii), .sort_keys = Enabled(sort_keys)};
  if (Given(indent)) {
    writer.indent = Indentation(*indent);
    writer.item_separator = ",";
  }
  if (Given(separators)) {
    const Items pair = separators->Iterate();
    if (pair.size() != 2) Fail("'tojson' needs two separators");
    writer.item_separator = Str(pair[0]);
    writer.key_separator = Str(pair[1]);
  }
  writer.Write(value, 0);
  return Value::String(std::move(writer.out));
}

}  // namespace baton::lm::internal::jinja
