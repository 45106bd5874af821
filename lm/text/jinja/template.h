// The part of Jinja that chat templates use, rendered as transformers renders it. Anything else is
// refused by name. docs/chat_templates.md lists what is known, and budget.h has the limits.
//
//   ABSL_ASSIGN_OR_RETURN(const auto greeting, jinja::Template::Compile("Hi {{ name }}"));
//   ABSL_ASSIGN_OR_RETURN(const jinja::Value variables, jinja::FromJson({{"name", "Ann"}}));
//   ABSL_ASSIGN_OR_RETURN(const std::string text, greeting.Render(variables.entries()));
//
// A template is immutable, cheap to copy, and safe to use from many threads. Errors give the line.
// They are unimplemented for a refusal, resource exhausted for a limit, and else invalid argument.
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

  // Of several variables with one name, the first counts.
  absl::StatusOr<std::string> Render(const Entries& variables, int64_t max_steps = kMaxSteps) const;

 private:
  explicit Template(std::shared_ptr<const Block> root) : root_(std::move(root)) {}

  std::shared_ptr<const Block> root_;
};

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_TEMPLATE_H_
