// Values as text.
#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/value.h"

namespace baton::serialization {
namespace {

std::string FloatText(double value) {
  std::array<char, 32> buffer;
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

std::string BigIntText(std::string bytes) {
  if (bytes.size() > 64) return absl::StrCat("<int of ", bytes.size(), " bytes>");
  const bool negative = (bytes.back() & 0x80) != 0;
  for (int carry = 1; char& byte : bytes) {
    if (!negative) break;
    carry += static_cast<uint8_t>(~byte);
    byte = static_cast<char>(carry);
    carry >>= 8;
  }
  std::string digits;
  while (bytes.find_first_not_of('\0') != std::string::npos) {
    int rest = 0;
    for (size_t i = bytes.size(); i-- > 0;) {
      rest = rest * 256 + static_cast<uint8_t>(bytes[i]);
      bytes[i] = static_cast<char>(rest / 10);
      rest %= 10;
    }
    digits += static_cast<char>('0' + rest);
  }
  if (negative) digits += '-';
  std::ranges::reverse(digits);
  return digits;
}

class Printer {
 public:
  explicit Printer(size_t max_length) : max_length_(max_length) {}

  std::string Finish() && { return std::move(out_); }

  void Print(const Value& value) {
    using enum Value::Kind;
    const size_t room = max_length_ - std::min(max_length_, out_.size());
    switch (value.kind()) {
      case kNone:
        return Put("None");
      case kBool:
        return Put(value.as_bool() ? "True" : "False");
      case kInt:
        return Put(absl::StrCat(value.as_int()));
      case kBigInt:
        return Put(BigIntText(value.as_string()));
      case kFloat:
        return Put(FloatText(value.as_float()));
      case kString:
        return Put(internal::Quoted(value.as_string(), room));
      case kBytes:
        return Put("b" + internal::Quoted(value.as_string(), room));
      case kGlobal:
        return Put(internal::Printable(value.as_string(), room));
      case kTensor:
        return Put(value.tensor().ToString());
      case kList:
        return PrintGroup("[", value.items(), {}, "]");
      case kTuple:
        return PrintGroup("(", value.items(), {}, value.size() == 1 ? ",)" : ")");
      case kSet:
        return value.size() == 0 ? Put("set()") : PrintGroup("{", value.items(), {}, "}");
      case kDict:
        return PrintGroup("{", {}, value.entries(), "}");
      case kObject:
        const InertObject& object = value.object();
        Put(internal::Printable(object.type, room));
        PrintGroup("(", object.arguments, {}, ")");
        if (!object.items.empty()) PrintGroup("[", object.items, {}, "]");
        if (!object.entries.empty()) PrintGroup("{", {}, object.entries, "}");
        if (!object.state.is_none()) PrintGroup(" with ", {&object.state, 1}, {}, "");
    }
  }

 private:
  void Put(std::string_view text) { out_ += text; }

  void PrintGroup(std::string_view open, std::span<const Value> items,
                  std::span<const Value::Entry> entries, std::string_view close) {
    Put(open);
    for (size_t i = 0; i < items.size() + entries.size(); ++i) {
      if (i > 0) Put(", ");
      if (out_.size() >= max_length_) {
        Put("...");
        break;
      }
      if (items.empty()) {
        Print(entries[i].first);
        Put(": ");
      }
      Print(items.empty() ? entries[i].second : items[i]);
    }
    Put(close);
  }

  const size_t max_length_;
  std::string out_;
};

}  // namespace

std::string Value::ToString(size_t max_length) const {
  Printer printer(max_length);
  printer.Print(*this);
  return std::move(printer).Finish();
}

std::string_view ToString(Value::Kind kind) {
  static constexpr std::string_view kNames[] = {"None", "bool",  "int",    "big int", "float",
                                                "str",  "bytes", "global", "list",    "tuple",
                                                "set",  "dict",  "tensor", "object"};
  return kNames[static_cast<int>(kind)];
}

std::string KeyName(const Value& key) { return key.is_string() ? key.as_string() : key.ToString(); }

}  // namespace baton::serialization
