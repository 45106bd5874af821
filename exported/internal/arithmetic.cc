#include "baton/exported/internal/arithmetic.h"

#include <c10/util/TypeCast.h>

#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "absl/numeric/int128.h"

namespace baton::exported::internal {
namespace {

using c10::IValue;
using Wide = absl::int128;
using Function = std::function<IValue(const Stack&)>;

bool IsWhole(const IValue& value) { return value.isInt() || value.isBool(); }
int64_t Whole(const IValue& value) { return value.toScalar().toLong(); }
double Real(const IValue& value) { return value.toScalar().toDouble(); }

IValue Narrow(Wide value) {
  TORCH_CHECK(value == static_cast<int64_t>(value), "the result outgrows 64 bits");
  return static_cast<int64_t>(value);
}
IValue Narrow(double value) { return value; }
IValue Narrow(bool value) { return value; }

// `fn` gets two integers, or else two floats.
template <typename Fn>
std::pair<size_t, Function> Binary(Fn fn) {
  return {2, [fn](const Stack& in) {
            return IsWhole(in[0]) && IsWhole(in[1])
                       ? Narrow(fn(Wide(Whole(in[0])), Wide(Whole(in[1]))))
                       : Narrow(fn(Real(in[0]), Real(in[1])));
          }};
}

// `fn` gets two integers. Two bools give a bool.
std::pair<size_t, Function> Bitwise(int64_t (*fn)(int64_t, int64_t)) {
  return {2, [fn](const Stack& in) {
            const int64_t bits = fn(Whole(in[0]), Whole(in[1]));
            return in[0].isBool() && in[1].isBool() ? IValue(bits != 0) : IValue(bits);
          }};
}

std::pair<size_t, Function> Unary(IValue (*fn)(const IValue&)) {
  return {1, [fn](const Stack& in) { return fn(in[0]); }};
}

double FloorDivide(double a, double b) { return std::floor(a / b); }

Wide FloorDivide(Wide a, Wide b) {
  TORCH_CHECK(b != 0, "division by zero");
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

double Power(double a, double b) { return std::pow(a, b); }

Wide Power(Wide a, Wide b) {
  TORCH_CHECK(b >= 0 && b < 64, "an integer's exponent must be from 0 to 63");
  Wide power = 1;
  for (int i = 0; i < b; ++i) power = Narrow(power * a).toInt();
  return power;
}

// Maps the last part of a function's name to its count of arguments and its implementation.
const std::map<std::string_view, std::pair<size_t, Function>>& Functions() {
  static const auto* const kFunctions = new std::map<std::string_view, std::pair<size_t, Function>>{
      {"add", Binary(std::plus())},
      {"sub", Binary(std::minus())},
      {"mul", Binary(std::multiplies())},
      {"floordiv", Binary([](auto a, auto b) { return FloorDivide(a, b); })},
      {"mod", Binary([](auto a, auto b) { return a - FloorDivide(a, b) * b; })},
      {"truediv",
       Binary([](auto a, auto b) { return static_cast<double>(a) / static_cast<double>(b); })},
      {"pow", Binary([](auto a, auto b) { return Power(a, b); })},
      {"lshift", Binary([](auto a, auto b) { return a * Power(decltype(a)(2), b); })},
      {"rshift", Binary([](auto a, auto b) { return FloorDivide(a, Power(decltype(a)(2), b)); })},
      {"sym_max", Binary([](auto a, auto b) { return a < b ? b : a; })},
      {"sym_min", Binary([](auto a, auto b) { return a < b ? a : b; })},
      {"eq", Binary(std::equal_to())},
      {"ne", Binary(std::not_equal_to())},
      {"lt", Binary(std::less())},
      {"le", Binary(std::less_equal())},
      {"gt", Binary(std::greater())},
      {"ge", Binary(std::greater_equal())},
      {"and_", Bitwise([](int64_t a, int64_t b) { return a & b; })},
      {"or_", Bitwise([](int64_t a, int64_t b) { return a | b; })},
      {"neg", Unary([](const IValue& a) {
         return IsWhole(a) ? Narrow(-Wide(Whole(a))) : IValue(-Real(a));
       })},
      {"pos", Unary([](const IValue& a) { return a; })},
      {"trunc", Unary([](const IValue& a) { return IValue(Whole(a)); })},
      {"sym_int", Unary([](const IValue& a) { return IValue(Whole(a)); })},
      {"floor", Unary([](const IValue& a) { return IValue(Whole(std::floor(Real(a)))); })},
      {"ceil", Unary([](const IValue& a) { return IValue(Whole(std::ceil(Real(a)))); })},
      {"sym_float", Unary([](const IValue& a) { return IValue(Real(a)); })},
      {"sym_not", Unary([](const IValue& a) { return IValue(Real(a) == 0); })},
      {"_sym_sqrt", Unary([](const IValue& a) { return IValue(std::sqrt(Real(a))); })},
      {"sym_sqrt", Unary([](const IValue& a) { return IValue(std::sqrt(Real(a))); })},
      {"sym_ite", {3, [](const Stack& in) { return Real(in[0]) != 0 ? in[1] : in[2]; }}},
  };
  return *kFunctions;
}

}  // namespace

std::optional<Node> CallArithmetic(std::string_view target, std::vector<Argument> arguments) {
  const size_t dot = target.rfind('.');
  const std::string_view package = target.substr(0, dot);
  const auto found = Functions().find(target.substr(dot + 1));
  if ((package != "_operator" && package != "torch" && package != "math") ||
      found == Functions().end() || found->second.first != arguments.size()) {
    return std::nullopt;
  }
  return Node{.name = std::string(target),
              .arguments = std::move(arguments),
              .run = [&function = found->second.second](Stack& stack, const Pass&) {
                stack = {function(stack)};
              }};
}

}  // namespace baton::exported::internal
