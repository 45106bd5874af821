#include "baton/lm/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/printing.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {
namespace {

bool IsListOrTuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

[[noreturn]] void FailOperands(std::string_view verb, const Value& left, const Value& right) {
  if (left.is(Kind::kUndefined)) left.FailAs("a value");
  if (right.is(Kind::kUndefined)) right.FailAs("a value");
  Fail("cannot ", verb, " ", left.type_name(), " and ", right.type_name());
}

std::partial_ordering Compare(const Value& left, const Value& right) {
  Budget::Spend(1);
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    Budget::SpendBytes(std::min(left.string().size(), right.string().size()));
    return left.string() <=> right.string();
  }
  if (!IsListOrTuple(left) || left.kind() != right.kind()) FailOperands("order", left, right);
  const auto [a, b] = std::ranges::mismatch(left.items(), right.items(), Equal);
  if (a == left.items().end() || b == right.items().end()) return left.Length() <=> right.Length();
  return Compare(*a, *b);
}

bool Contains(const Value& container, const Value& item) {
  if (container.is(Kind::kUndefined)) return false;
  if (container.is(Kind::kString)) {
    return Find(container.string(), item.string()) != std::string::npos;
  }
  if (container.is(Kind::kDict)) {
    CheckKey(item);
    return Lookup(container.entries(), item) != nullptr;
  }
  if (container.is(Kind::kGenerator)) {
    while (const std::optional<Value> next = container.Next()) {
      if (Equal(*next, item)) return true;
    }
    return false;
  }
  return std::ranges::any_of(container.items(),
                             [&](const Value& other) { return Equal(other, item); });
}

Value Join(const Value& left, const Value& right) {
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    if (!left.is_markup() && !right.is_markup()) {
      return Value::String(absl::StrCat(left.string(), right.string()));
    }
    const auto escaped = [](const Value& text) {
      return text.is_markup() ? text.string() : EscapeHtml(text.string());
    };
    return Value::Markup(escaped(left) + escaped(right));
  }
  if (!IsListOrTuple(left) || left.kind() != right.kind()) FailOperands("add", left, right);
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::Sequence(left.kind(), std::move(items));
}

Value Repeat(const Value& value, const Value& count) {
  if (!count.is_integer() || !(value.is(Kind::kString) || IsListOrTuple(value))) {
    FailOperands("multiply", value, count);
  }
  const size_t times =
      value.IsTrue() ? std::clamp<int64_t>(count.integer(), 0, kMaxTextBytes + 1) : 0;
  if (value.is(Kind::kString)) {
    CheckTextSize(times * value.string().size());
    Budget::SpendBytes(times * value.string().size() + 4 * times);
    std::string text;
    for (size_t i = 0; i < times; ++i) text += value.string();
    return value.is_markup() ? Value::Markup(std::move(text)) : Value::String(std::move(text));
  }
  CheckItemCount(times * value.Length());
  Items items;
  for (size_t i = 0; i < times; ++i) {
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::Sequence(value.kind(), std::move(items));
}

Value OnIntegers(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  if (op == Operator::kAdd) {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::kSubtract) {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::kMultiply) {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == Operator::kPower) {
    // Jinja binds the sign of a negative literal in two ways, by whether it can fold the power.
    if (a < 0 || b < 0) Refuse("'**' with a negative number");
    result = 1;
    for (int64_t i = 0; i < std::min<int64_t>(b, 64) && !overflow; ++i) {
      overflow = __builtin_mul_overflow(result, a, &result);
    }
  } else if (b == 0) {
    Fail("division by zero");
  } else if (a == std::numeric_limits<int64_t>::min() && b == -1) {
    overflow = true;
  } else {
    const bool round_down = a % b != 0 && (a < 0) != (b < 0);
    result = op == Operator::kModulo ? a % b + (round_down ? b : 0) : a / b - (round_down ? 1 : 0);
  }
  if (overflow) Refuse("an integer of more than 63 bits");
  return Value::Int(result);
}

Value OnNumbers(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) FailOperands("do arithmetic on", left, right);
  if (left.is_integer() && right.is_integer() && op != Operator::kDivide) {
    return OnIntegers(op, left.integer(), right.integer());
  }
  const double a = left.number();
  const double b = right.number();
  if (op == Operator::kAdd) return Value::Float(a + b);
  if (op == Operator::kSubtract) return Value::Float(a - b);
  if (op == Operator::kMultiply) return Value::Float(a * b);
  if (op != Operator::kDivide) Refuse("'//', '%' or '**' with a float");
  if (b == 0) Fail("division by zero");
  return Value::Float(a / b);
}

// The indices that a slice takes from `size` items.
std::vector<size_t> SliceIndices(int64_t size, const Value& start, const Value& stop,
                                 const Value& step) {
  const int64_t stride = step.is(Kind::kNone) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t otherwise) {
    if (bound.is(Kind::kNone)) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t end = place(stop, stride > 0 ? highest : lowest);
  std::vector<size_t> indices;
  for (int64_t i = place(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end;
       i += stride) {
    indices.push_back(i);
  }
  return indices;
}

}  // namespace

Value Apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kEqual:
      return Value::Bool(Equal(left, right));
    case Operator::kNotEqual:
      return Value::Bool(!Equal(left, right));
    case Operator::kLess:
      return Value::Bool(std::is_lt(Compare(left, right)));
    case Operator::kLessEqual:
      return Value::Bool(std::is_lteq(Compare(left, right)));
    case Operator::kGreater:
      return Value::Bool(std::is_gt(Compare(left, right)));
    case Operator::kGreaterEqual:
      return Value::Bool(std::is_gteq(Compare(left, right)));
    case Operator::kIn:
      return Value::Bool(Contains(right, left));
    case Operator::kNotIn:
      return Value::Bool(!Contains(right, left));
    case Operator::kConcatenate:
      return Value::String(Str(left) + Str(right));
    case Operator::kAdd:
      if (!left.is_number() || !right.is_number()) return Join(left, right);
      break;
    case Operator::kMultiply:
      if (!left.is_number()) return Repeat(left, right);
      if (!right.is_number()) return Repeat(right, left);
      break;
    case Operator::kModulo:
      if (left.is_markup()) Refuse("formatting a string that 'safe' marked");
      if (left.is(Kind::kString)) return Value::String(FormatPercent(left.string(), right));
      break;
    default:
      break;
  }
  return OnNumbers(op, left, right);
}

Value Negate(const Value& value) {
  return value.is_integer() ? OnIntegers(Operator::kSubtract, 0, value.integer())
                            : Value::Float(-value.number());
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.is(Kind::kString)) {
    const std::vector<std::string_view> characters = Characters(value.string());
    std::string text;
    for (const size_t i : SliceIndices(std::ssize(characters), start, stop, step)) {
      text += characters[i];
    }
    return value.is_markup() ? Value::Markup(std::move(text)) : Value::String(std::move(text));
  }
  if (!value.is_indexed()) value.FailAs("a list or a string to slice");
  Items items;
  for (const size_t i : SliceIndices(std::ssize(value.items()), start, stop, step)) {
    items.push_back(value.items()[i]);
  }
  return Value::Sequence(value.kind(), std::move(items));
}

void SortByKey(Entries& entries, bool reverse) {
  std::stable_sort(entries.begin(), entries.end(), [&](const auto& a, const auto& b) {
    const std::partial_ordering order = Compare(a.first, b.first);
    if (order == std::partial_ordering::unordered) Refuse("sorting NaN");
    return reverse ? std::is_gt(order) : std::is_lt(order);
  });
}

std::string Indentation(const Value& width) {
  return Str(width.is(Kind::kString) ? width : Repeat(Value::String(std::string(" ")), width));
}

}  // namespace baton::lm::internal::jinja
