// The syntax tree of a template, which the parser makes and the evaluator walks.
//
//   for (const Statement& statement : block.statements) ...
#ifndef BATON_LM_TEXT_JINJA_SYNTAX_H_
#define BATON_LM_TEXT_JINJA_SYNTAX_H_

#include <memory>
#include <string>
#include <vector>

#include "baton/lm/text/jinja/operators.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

struct Expression {
  // Each type's comment lists its operands.
  enum class Type {
    kLiteral,
    kName,
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Keys and values in turn.
    kAttribute,    // The object.
    kItem,         // The object and the key.
    kSlice,        // The object, start, stop and step.
    kCall,         // The function, then its arguments.
    kFilter,       // The value, then the filter's arguments.
    kTest,         // The value, then the test's arguments.
    kNot,          // The value.
    kNegative,     // The value.
    kPositive,     // The value.
    kAnd,          // Left and right.
    kOr,           // Left and right.
    kBinary,       // Left and right.
    kComparison,   // A chain, such as `a < b < c`.
    kConditional,  // The value, the condition, and perhaps the alternative.
    kCaptured,     // None: it is the text of the enclosing `set` or `filter` block.
  };

  Type type = Type::kLiteral;
  int line = 0;
  int height = 1;  // The height of the subtree that this node roots.
  Value literal;
  std::string name;  // The name of the variable, attribute, filter or test.
  std::vector<Expression> operands;
  std::vector<Operator> operators;    // One between each two operands.
  std::vector<std::string> keywords;  // The names of the last arguments.
  bool unpacks = false;               // Whether the last argument has a `*` before it.
};

struct Statement;

struct Block {
  std::vector<Statement> statements;
  // For a block with a scope of its own, the variables that start undefined in it. See names.h.
  std::vector<std::string> locals;
};

struct Statement {
  // Each type's comment lists its expressions, and then its blocks.
  enum class Type {
    kPrint,       // The value.
    kIf,          // The conditions. A block for each, and perhaps one for `else`.
    kFor,         // The target, the items, and perhaps a condition. The body, and perhaps `else`.
    kSet,         // The target and the value.
    kSetBlock,    // The target and the filters. The body.
    kFilter,      // The filters. The body.
    kMacro,       // Its name, and the defaults of the last parameters. The body.
    kGeneration,  // The body.
    kBreak,
    kContinue,
  };

  Type type = Type::kPrint;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::vector<std::string> parameters;  // The names of a macro's parameters.
};

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_SYNTAX_H_
