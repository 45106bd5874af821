// The checks and decisions about names that Jinja makes as it compiles a template.
//
//   Block root = Parse(source, line);
//   ResolveNames(root, line);
//
// The template, and the body of any statement but `if`, is a scope. A variable belongs to a scope
// from its start if the scope's first mention of it is an assignment outside any `if`, and no
// enclosing scope mentions it. Until that assignment, inner scopes see it as undefined, even if the
// caller gave a variable of that name.
#ifndef BATON_LM_TEXT_JINJA_NAMES_H_
#define BATON_LM_TEXT_JINJA_NAMES_H_

#include "baton/lm/text/jinja/syntax.h"

namespace baton::lm::internal::jinja {

// Fills `Block::locals`. Refuses unknown filters and tests, except under a condition, where they
// are refused only if they are reached. If it throws, `line` is the source line at fault.
void ResolveNames(Block& root, int& line);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_NAMES_H_
