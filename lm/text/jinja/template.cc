#include "baton/lm/text/jinja/template.h"

#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/evaluator.h"
#include "baton/lm/text/jinja/names.h"
#include "baton/lm/text/jinja/parser.h"
#include "baton/lm/text/jinja/syntax.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal::jinja {
namespace {

absl::Status StatusAt(int line, const Error& error) {
  // A message may quote the template or a chat.
  const std::string_view message = error.what();
  return {error.code, absl::StrCat("line ", line, ": ", Printable(message.substr(0, 500)))};
}

void CheckUtf8(std::string_view source, int& line) {
  while (!source.empty()) {
    const Character character = FirstCharacter(source);
    if (character.size == 0) Fail("the template is not UTF-8: save it as UTF-8");
    if (character.code == '\n') ++line;
    source.remove_prefix(character.size);
  }
  line = 1;
}

}  // namespace

absl::StatusOr<Template> Template::Compile(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the template passed the limit of ", kMaxSourceBytes, " bytes"));
  }
  int line = 1;
  try {
    const Budget budget(kMaxSteps);
    CheckUtf8(source, line);
    auto root = std::make_shared<Block>(Parse(source, line));
    ResolveNames(*root, line);
    return Template(std::move(root));
  } catch (const Error& error) {
    return StatusAt(line, error);
  }
}

absl::StatusOr<std::string> Template::Render(const Entries& variables, int64_t max_steps) const {
  int line = 1;
  try {
    const Budget budget(max_steps);
    return Evaluate(*root_, variables, line);
  } catch (const Error& error) {
    return StatusAt(line, error);
  }
}

}  // namespace baton::lm::internal::jinja
