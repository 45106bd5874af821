// An interpreter for the part of Jinja that chat templates use, which renders them as
// `transformers` does. Any other construct is refused by name. docs/chat_templates.md lists what is
// supported.
//
//   ABSL_ASSIGN_OR_RETURN(const auto greeting, jinja::Template::Compile("Hi {{ name }}"));
//   ABSL_ASSIGN_OR_RETURN(const jinja::Value variables, jinja::FromJson({{"name", "Ann"}}));
//   ABSL_ASSIGN_OR_RETURN(const std::string text, greeting.Render(variables.entries()));
//
// `Compile` splits the source into tokens (lexer.h), parses them by recursive descent (parser.h)
// into a syntax tree (syntax.h), and decides which scope owns each variable (names.h). `Render`
// walks that tree (evaluator.h) with a chain of scopes, and appends to one string. Jinja runs on
// Python, so the values (value.h) and their operators, methods, filters and printing imitate
// Python's. A template comes with a downloaded model and is not trusted, so all work is charged to
// a budget of steps, and sizes and nesting are limited (budget.h). Inside the interpreter an error
// is an exception (error.h), which this class turns into a status.
//
// A template is immutable, cheap to copy, and safe to use from many threads. Errors give the line.
// Their code is `Unimplemented` for a refused construct, `ResourceExhausted` for a limit, and
// otherwise `InvalidArgument`.
#ifndef BATON_LM_TEXT_JINJA_TEMPLATE_H_
#define BATON_LM_TEXT_JINJA_TEMPLATE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

struct Block;

class Template {
 public:
  static absl::StatusOr<Template> Compile(std::string_view source);

  // Returns the template's output. If several `variables` have the same name, the first counts.
  absl::StatusOr<std::string> Render(const Entries& variables, int64_t max_steps = kMaxSteps) const;

 private:
  explicit Template(std::shared_ptr<const Block> root) : root_(std::move(root)) {}

  std::shared_ptr<const Block> root_;
};

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_TEMPLATE_H_
