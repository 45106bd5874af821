// Python's operators on a template's values.
//
//   Apply(Operator::kAdd, Value::Int(1), Value::Float(0.5));  // 1.5
#ifndef BATON_LM_TEXT_JINJA_OPERATORS_H_
#define BATON_LM_TEXT_JINJA_OPERATORS_H_

#include <string>

#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

// Returns `left op right`. Refuses an integer result of more than 63 bits.
Value Apply(Operator op, const Value& left, const Value& right);
Value Negate(const Value& value);

// `value[start:stop:step]`, where a bound may be none.
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step);

// Sorts `entries` by the first value of each pair. The sort is stable, as Python's is.
void SortByKey(Entries& entries, bool reverse);

// Returns `width` itself if it is a string, and otherwise that many spaces.
std::string Indentation(const Value& width);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_OPERATORS_H_
