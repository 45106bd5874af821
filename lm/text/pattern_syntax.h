// Translates a tokenizer's regular expression from Oniguruma's syntax to PCRE2's, and works out
// which of its atoms can follow which. A construct that the two engines may read differently is
// either rewritten or refused.
//
//   ABSL_ASSIGN_OR_RETURN(const PatternSyntax syntax, TranslatePattern(R"(\s+(?!\S))"));
#ifndef BATON_LM_TEXT_PATTERN_SYNTAX_H_
#define BATON_LM_TEXT_PATTERN_SYNTAX_H_

#include <bitset>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

inline constexpr size_t kMostAtoms = 512;
using AtomSet = std::bitset<kMostAtoms>;

// A place in the pattern that tests one character: a literal or a class.
struct Atom {
  std::string pcre2;
  AtomSet next;  // The atoms, in a lookahead or not, that may test the following character.
};

struct PatternSyntax {
  std::string pcre2;
  std::vector<Atom> atoms;
  AtomSet consuming;  // The atoms that are not in a lookahead.
  // A match is sure to start at any character that one of these atoms accepts.
  AtomSet sufficient;
  // Whether `atoms` fully describe the pattern: no match is empty or depends on the text before it.
  bool local = true;
};

absl::StatusOr<PatternSyntax> TranslatePattern(std::string_view oniguruma);

// Returns a pattern, valid in both syntaxes, that matches `text` literally. `text` must be
// well-formed UTF-8.
std::string EscapePattern(std::string_view text);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_PATTERN_SYNTAX_H_
