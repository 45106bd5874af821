#include "baton/lm/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"

namespace baton::lm::internal::jinja {
namespace {

using Type = Expression::Type;

struct Spelling {
  std::string_view text;
  Operator op;
  int level;  // A higher level binds more tightly. Comparisons have level 0.
};

constexpr int kTightestLevel = 4;
constexpr auto kSpellings = std::to_array<Spelling>({
    {"==", Operator::kEqual, 0},
    {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},
    {"<=", Operator::kLessEqual, 0},
    {">", Operator::kGreater, 0},
    {">=", Operator::kGreaterEqual, 0},
    {"in", Operator::kIn, 0},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
});

const Spelling* TakeOperator(ExpressionParser& parser, int level) {
  for (const Spelling& spelling : kSpellings) {
    if (spelling.level == level && parser.Take(spelling.text)) return &spelling;
  }
  return nullptr;
}

}  // namespace

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++next_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::At(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.type == Token::Type::kName || token.type == Token::Type::kSymbol) &&
         token.text == text;
}

bool ExpressionParser::Take(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Take(text)) FailExpecting(absl::StrCat("'", text, "'"));
}

const std::string& ExpressionParser::Expect(Token::Type type, std::string_view what) {
  if (Peek().type != type) FailExpecting(what);
  return Next().text;
}

void ExpressionParser::FailExpecting(std::string_view what) const {
  line_ = Peek().line;
  Fail("expected ", what, ", but found '", Peek().text.substr(0, 40), "'");
}

void ExpressionParser::Add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  CheckDepth(parent.height, kMaxDepth);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::Literal(Value value) const {
  return {.type = Type::kLiteral, .line = line_, .literal = std::move(value)};
}

Expression ExpressionParser::ParseTuple(bool conditional) {
  const auto parse = [&] { return conditional ? ParseExpression() : ParseOr(); };
  Expression first = parse();
  if (!At(",")) return first;
  Expression tuple = Node(Type::kTuple, std::move(first));
  while (Take(",") && !At(")") && Peek().type != Token::Type::kPrintEnd &&
         Peek().type != Token::Type::kBlockEnd) {
    Add(tuple, parse());
  }
  return tuple;
}

Expression ExpressionParser::ParseTarget() {
  const Nested nested(nesting_, kMaxNesting);
  Expression first = ParseSingleTarget();
  if (!At(",")) return first;
  Expression tuple = Node(Type::kTuple, std::move(first));
  while (Take(",") && !At(")")) Add(tuple, ParseSingleTarget());
  return tuple;
}

Expression ExpressionParser::ParseSingleTarget() {
  if (Take("(")) {
    Expression inner = ParseTarget();
    Expect(")");
    return inner;
  }
  Expression target = ParsePrimary();
  if (target.type != Type::kName) Fail("only a name can be assigned to");
  if (!Take(".")) return target;
  target = Node(Type::kAttribute, std::move(target));
  target.name = Expect(Token::Type::kName, "an attribute");
  return target;
}

Expression ExpressionParser::ParseExpression() {
  const Nested nested(nesting_, kMaxNesting);
  Expression value = ParseOr();
  while (Take("if")) {
    value = Node(Type::kConditional, std::move(value), ParseOr());
    if (Take("else")) Add(value, ParseExpression());
  }
  return value;
}

Expression ExpressionParser::ParseOr() {
  Expression value = ParseAnd();
  while (Take("or")) value = Node(Type::kOr, std::move(value), ParseAnd());
  return value;
}

Expression ExpressionParser::ParseAnd() {
  Expression value = ParseNot();
  while (Take("and")) value = Node(Type::kAnd, std::move(value), ParseNot());
  return value;
}

Expression ExpressionParser::ParseNot() {
  if (!Take("not")) return ParseComparison();
  const Nested nested(nesting_, kMaxNesting);
  return Node(Type::kNot, ParseNot());
}

Expression ExpressionParser::ParseComparison() {
  Expression value = ParseBinary(1);
  for (bool chained = false;; chained = true) {
    const bool negated = At("in", 1) && Take("not");
    const Spelling* spelling = TakeOperator(*this, 0);
    if (spelling == nullptr) return value;
    if (!chained) value = Node(Type::kComparison, std::move(value));
    value.operators.push_back(negated ? Operator::kNotIn : spelling->op);
    Add(value, ParseBinary(1));
  }
}

Expression ExpressionParser::ParseBinary(int level) {
  if (level > kTightestLevel) return ParseUnary(/*with_filters=*/true);
  Expression value = ParseBinary(level + 1);
  while (const Spelling* spelling = TakeOperator(*this, level)) {
    value = Node(Type::kBinary, std::move(value), ParseBinary(level + 1));
    value.operators = {spelling->op};
  }
  return value;
}

Expression ExpressionParser::ParseUnary(bool with_filters) {
  Expression value;
  if (At("-") || At("+")) {
    const Nested nested(nesting_, kMaxNesting);
    const Type type = Next().text == "-" ? Type::kNegative : Type::kPositive;
    value = Node(type, ParseUnary(/*with_filters=*/false));
  } else {
    value = ParsePostfix(ParsePrimary());
  }
  while (with_filters) {
    if (Take("|")) {
      value = ParseFilter(std::move(value));
    } else if (Take("is")) {
      value = ParseTest(std::move(value));
    } else {
      break;
    }
  }
  return value;
}

Expression ExpressionParser::ParsePrimary() {
  if (Take("true") || Take("True")) return Literal(Value::Bool(true));
  if (Take("false") || Take("False")) return Literal(Value::Bool(false));
  if (Take("none") || Take("None")) return Literal(Value::None());
  if (Take("[")) return ParseCollection(Type::kList, "]");
  if (Take("{")) return ParseCollection(Type::kDict, "}");
  if (Take("(")) {
    Expression inner = At(")") ? Node(Type::kTuple) : ParseTuple();
    Expect(")");
    return inner;
  }
  if (Peek().type == Token::Type::kInteger || Peek().type == Token::Type::kFloat) {
    return ParseNumber();
  }
  if (Peek().type == Token::Type::kString) {
    std::string text;
    while (Peek().type == Token::Type::kString) text += Next().text;
    return Literal(Value::String(std::move(text)));
  }
  const std::string& name = Expect(Token::Type::kName, "an expression");
  return {.type = Type::kName, .line = line_, .name = name};
}

Expression ExpressionParser::ParseNumber() {
  const Token& token = Next();
  if (double number = 0;
      token.type == Token::Type::kFloat && absl::SimpleAtod(token.text, &number)) {
    return Literal(Value::Float(number));
  }
  int64_t integer = 0;
  if (!absl::SimpleAtoi(token.text, &integer)) Refuse("an integer of more than 63 bits");
  if (integer != 0 && token.text[0] == '0') Fail("an integer cannot start with 0");
  return Literal(Value::Int(integer));
}

Expression ExpressionParser::ParseCollection(Type type, std::string_view closer) {
  Expression collection = Node(type);
  while (!At(closer)) {
    Add(collection, ParseExpression());
    if (type == Type::kDict) {
      Expect(":");
      Add(collection, ParseExpression());
    }
    if (!Take(",")) break;
  }
  Expect(closer);
  return collection;
}

Expression ExpressionParser::ParsePostfix(Expression value) {
  while (true) {
    if (Take("[")) {
      value = ParseSubscript(std::move(value));
      Expect("]");
    } else if (At("(")) {
      value = ParseArguments(Node(Type::kCall, std::move(value)));
    } else if (!Take(".")) {
      return value;
    } else if (Peek().type == Token::Type::kInteger) {
      value = Node(Type::kItem, std::move(value), ParseNumber());
    } else {
      value = Node(Type::kAttribute, std::move(value));
      value.name = Expect(Token::Type::kName, "an attribute");
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression value) {
  const auto bound = [&] {
    return At(":") || At("]") ? Literal(Value::None()) : ParseExpression();
  };
  Expression start = At(":") ? bound() : ParseExpression();
  if (!Take(":")) return Node(Type::kItem, std::move(value), std::move(start));
  Expression slice = Node(Type::kSlice, std::move(value), std::move(start), bound());
  Add(slice, Take(":") ? bound() : Literal(Value::None()));
  return slice;
}

Expression ExpressionParser::ParseFilter(Expression value) {
  Expression filter = Node(Type::kFilter, std::move(value));
  filter.name = Expect(Token::Type::kName, "a filter");
  if (At("(")) return ParseArguments(std::move(filter));
  return filter;
}

Expression ExpressionParser::ParseTest(Expression value) {
  const bool negated = Take("not");
  Expression test = Node(Type::kTest, std::move(value));
  test.name = Expect(Token::Type::kName, "a test");
  const Token::Type next = Peek().type;
  if (At("(")) {
    test = ParseArguments(std::move(test));
  } else if (At("[") || At("{") || next == Token::Type::kString || next == Token::Type::kInteger ||
             next == Token::Type::kFloat ||
             (next == Token::Type::kName && !At("else") && !At("or") && !At("and"))) {
    Add(test, ParsePostfix(ParsePrimary()));
  }
  if (negated) return Node(Type::kNot, std::move(test));
  return test;
}

Expression ExpressionParser::ParseArguments(Expression call) {
  Expect("(");
  while (!At(")")) {
    if (At("**")) Refuse("unpacking arguments with '**'");
    if (call.unpacks || (At("*") && !call.keywords.empty())) {
      Refuse("'*' with named or later arguments");
    }
    if (Take("*")) {
      call.unpacks = true;
    } else if (Peek().type == Token::Type::kName && At("=", 1)) {
      const std::string& keyword = Next().text;
      if (std::ranges::count(call.keywords, keyword) > 0) Fail("'", keyword, "' is given twice");
      Budget::Spend(call.keywords.size());
      call.keywords.push_back(keyword);
      Next();
    } else if (!call.keywords.empty()) {
      Fail("an argument without a name follows one with a name");
    }
    Add(call, ParseExpression());
    if (!Take(",")) break;
  }
  Expect(")");
  return call;
}

}  // namespace baton::lm::internal::jinja
