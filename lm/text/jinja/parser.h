// Reads a template's statements.
//
//   int line = 1;
//   const Block root = Parse("{% if x %}yes{% endif %}", line);
#ifndef BATON_LM_TEXT_JINJA_PARSER_H_
#define BATON_LM_TEXT_JINJA_PARSER_H_

#include <string_view>

#include "baton/lm/text/jinja/syntax.h"

namespace baton::lm::internal::jinja {

// Returns the syntax tree of `source`. If it throws `Error`, `line` is the source line at fault.
Block Parse(std::string_view source, int& line);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_PARSER_H_
