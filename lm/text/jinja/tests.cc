#include "baton/lm/text/jinja/tests.h"

#include <cstdint>
#include <map>

#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/operators.h"

namespace baton::lm::internal::jinja {
namespace {

template <Kind... Kinds>
bool IsOneOf(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return (value.is(Kinds) || ...);
}

bool IsDefined(const Value& value, const Arguments& arguments) {
  return !IsOneOf<Kind::kUndefined>(value, arguments);
}

template <bool Wanted>
bool IsBool(const Value& value, const Arguments& arguments) {
  return IsOneOf<Kind::kBool>(value, arguments) && value.IsTrue() == Wanted;
}

// Jinja asks only for a length and items, which dicts and undefined have too.
bool IsSequence(const Value& value, const Arguments& arguments) {
  return IsOneOf<Kind::kUndefined, Kind::kString, Kind::kDict>(value, arguments) ||
         value.is_indexed();
}

bool IsIterable(const Value& value, const Arguments& arguments) {
  return IsSequence(value, arguments) ||
         IsOneOf<Kind::kView, Kind::kGenerator, Kind::kLoop>(value, arguments);
}

template <Operator Op>
bool Compares(const Value& value, const Arguments& arguments) {
  return Apply(Op, value, *arguments.Bind({"other"}, 1)[0]).IsTrue();
}

template <int64_t Remainder>
bool HasParity(const Value& value, const Arguments& arguments) {
  arguments.BindNone();
  return Equal(Apply(Operator::kModulo, value, Value::Int(2)), Value::Int(Remainder));
}

bool IsDivisibleBy(const Value& value, const Arguments& arguments) {
  return Equal(Apply(Operator::kModulo, value, *arguments.Bind({"num"}, 1)[0]), Value::Int(0));
}

bool IsSameAs(const Value& value, const Arguments& arguments) {
  const auto [other] = arguments.Bind({"other"}, 1);
  if (value.kind() != other->kind()) return false;
  if (value.is(Kind::kNone) || value.is(Kind::kBool)) return Equal(value, *other);
  Refuse("'sameas' with a ", value.type_name());
}

}  // namespace

Test FindTest(std::string_view name) {
  static const auto& kTests = *new std::map<std::string_view, Test>{
      {"boolean", IsOneOf<Kind::kBool>},
      {"callable", IsOneOf<Kind::kFunction, Kind::kLoop, Kind::kUndefined>},
      {"defined", IsDefined},
      {"divisibleby", IsDivisibleBy},
      {"even", HasParity<0>},
      {"false", IsBool<false>},
      {"float", IsOneOf<Kind::kFloat>},
      {"in", Compares<Operator::kIn>},
      {"integer", IsOneOf<Kind::kInt>},
      {"iterable", IsIterable},
      {"mapping", IsOneOf<Kind::kDict>},
      {"none", IsOneOf<Kind::kNone>},
      {"number", IsOneOf<Kind::kBool, Kind::kInt, Kind::kFloat>},
      {"odd", HasParity<1>},
      {"sameas", IsSameAs},
      {"sequence", IsSequence},
      {"string", IsOneOf<Kind::kString>},
      {"true", IsBool<true>},
      {"undefined", IsOneOf<Kind::kUndefined>},
      {"==", Compares<Operator::kEqual>},
      {"eq", Compares<Operator::kEqual>},
      {"equalto", Compares<Operator::kEqual>},
      {"!=", Compares<Operator::kNotEqual>},
      {"ne", Compares<Operator::kNotEqual>},
      {"<", Compares<Operator::kLess>},
      {"lt", Compares<Operator::kLess>},
      {"lessthan", Compares<Operator::kLess>},
      {"<=", Compares<Operator::kLessEqual>},
      {"le", Compares<Operator::kLessEqual>},
      {">", Compares<Operator::kGreater>},
      {"gt", Compares<Operator::kGreater>},
      {"greaterthan", Compares<Operator::kGreater>},
      {">=", Compares<Operator::kGreaterEqual>},
      {"ge", Compares<Operator::kGreaterEqual>},
  };
  const auto found = kTests.find(name);
  if (found == kTests.end()) Refuse("the test '", name, "'");
  return found->second;
}

}  // namespace baton::lm::internal::jinja
