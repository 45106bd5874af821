// Runs a template's syntax tree.
//
//   int line = 1;
//   const std::string text = Evaluate(root, variables, line);
#ifndef BATON_LM_TEXT_JINJA_EVALUATOR_H_
#define BATON_LM_TEXT_JINJA_EVALUATOR_H_

#include <string>

#include "baton/lm/text/jinja/syntax.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

// Returns the output of `root`, which must have been through `ResolveNames`. If it throws `Error`,
// `line` is the source line at fault.
std::string Evaluate(const Block& root, const Entries& variables, int& line);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_EVALUATOR_H_
