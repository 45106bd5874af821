#include "baton/lm/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/lm/text/pattern_syntax.h"

namespace baton::lm::internal {
namespace {

template <typename T, void (*Free)(T*)>
struct Deleter {
  void operator()(T* object) const { Free(object); }
};
template <typename T, void (*Free)(T*)>
using Owned = std::unique_ptr<T, Deleter<T, Free>>;
using Code = Owned<pcre2_code, pcre2_code_free>;
using MatchData = Owned<pcre2_match_data, pcre2_match_data_free>;

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

absl::StatusOr<Code> Compile(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Code code(pcre2_compile(Units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &error, &offset,
                          nullptr));
  if (code == nullptr) return absl::InvalidArgumentError(Describe(error));
  return code;
}

}  // namespace

struct Pattern::Compiled {
  AtomSet Accepting(char32_t character) const {
    const std::string text = ToUtf8(character);
    const MatchData data(pcre2_match_data_create(1, nullptr));
    AtomSet accepting;
    for (size_t i = 0; i < atoms.size(); ++i) {
      accepting[i] =
          pcre2_match(atoms[i].get(), Units(text), text.size(), 0, 0, data.get(), nullptr) >= 0;
    }
    return accepting;
  }

  PatternSyntax syntax;
  Code code;
  bool native = false;  // Where the system forbids a JIT, the pattern is interpreted.
  std::vector<Code> atoms;
};

absl::StatusOr<Pattern> Pattern::Create(std::string_view oniguruma) {
  auto compiled = std::make_shared<Compiled>();
  ABSL_ASSIGN_OR_RETURN(compiled->syntax, TranslatePattern(oniguruma));
  ABSL_ASSIGN_OR_RETURN(compiled->code, Compile(compiled->syntax.pcre2));
  compiled->native = pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE) == 0;
  for (const Atom& atom : compiled->syntax.atoms) {
    ABSL_ASSIGN_OR_RETURN(compiled->atoms.emplace_back(), Compile(atom.pcre2));
  }
  Pattern pattern;
  pattern.compiled_ = std::move(compiled);
  return pattern;
}

// If no atom that can be tried after `left` accepts `right`, then every attempt that starts before
// `right` fares as it would at the end of the text, and the search goes on afresh from `right`.
bool Pattern::Separates(char32_t left, char32_t right) const {
  const PatternSyntax& syntax = compiled_->syntax;
  if (!syntax.local) return false;
  const AtomSet before = compiled_->Accepting(left), after = compiled_->Accepting(right);
  for (size_t i = 0; i < syntax.atoms.size(); ++i) {
    if (before[i] && (syntax.atoms[i].next & after).any()) return false;
  }
  return true;
}

bool Pattern::MayMatch(char32_t code) const {
  return (compiled_->Accepting(code) & compiled_->syntax.consuming).any();
}

bool Pattern::MustMatch(char32_t code) const {
  return compiled_->syntax.local &&
         (compiled_->Accepting(code) & compiled_->syntax.sufficient).any();
}

struct Matcher::Memory {
  MatchData data{pcre2_match_data_create(1, nullptr)};
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  Owned<pcre2_match_context, pcre2_match_context_free> context{pcre2_match_context_create(nullptr)};
  // A repeated group takes stack for each repetition. Only the pages that are used take memory.
  Owned<pcre2_jit_stack, pcre2_jit_stack_free> stack{
      pcre2_jit_stack_create(32 << 10, 32 << 20, nullptr)};
};

Matcher::Matcher() : memory_(std::make_unique<Memory>()) {
  pcre2_jit_stack_assign(memory_->context.get(), nullptr, memory_->stack.get());
}

Matcher::~Matcher() = default;

Matcher::Match Matcher::Find(const Pattern& pattern, std::string_view text, size_t from) {
  const Pattern::Compiled& compiled = *pattern.compiled_;
  const int code = (compiled.native ? pcre2_jit_match : pcre2_match)(
      compiled.code.get(), Units(text), text.size(), from, PCRE2_NO_UTF_CHECK, memory_->data.get(),
      memory_->context.get());
  return {code, memory_->bounds[0], memory_->bounds[1]};
}

absl::Status Matcher::ToStatus(int code) {
  if (code == PCRE2_ERROR_NOMATCH) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the tokenizer's pattern is too expensive on this text: ", Describe(code)));
}

}  // namespace baton::lm::internal
