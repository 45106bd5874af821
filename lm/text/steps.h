// The four operations of which every supported normalizer and pre-tokenizer is made. `Metaspace`,
// for one, is a `Replace`, a `Prefix` and a `Split`.
//
//   ABSL_RETURN_IF_ERROR(split.Apply(piece, matcher, [&](const Piece& word) { ... }));
//
// A step's `Apply` takes a piece that is not empty. Its `Cross` says what the step makes of a cut,
// and updates the characters beside it.
#ifndef BATON_LM_TEXT_STEPS_H_
#define BATON_LM_TEXT_STEPS_H_

#include <optional>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "baton/lm/text/pattern.h"
#include "baton/lm/text/piece.h"
#include "baton/lm/text/unicode_form.h"

namespace baton::lm::internal {

enum class Crossing {
  kUnsafe,    // The halves might not give what the whole gives.
  kInside,    // They do, and the cut still lies inside a piece.
  kBoundary,  // They do, and a piece ends at the cut anyway.
};

struct Prefix {
  // Whether `piece` gets the prefix, given that it does not continue another.
  bool AppliesTo(const Piece& piece) const;

  std::string text;
  bool unless_present = false;
  bool only_at_start = false;  // Of the caller's text.
};

struct Replace {
  absl::Status Apply(const Piece& piece, Matcher& matcher, Rewriter& rewriter) const;
  Crossing Cross(Seam& seam) const;

  Pattern pattern;
  std::optional<char32_t> character;  // If the pattern is just that.
  std::string content;
};

struct Split {
  // What becomes of each delimiter.
  enum Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

  // `piece` must be well-formed.
  absl::Status Apply(const Piece& piece, Matcher& matcher, PieceVisitor visit) const;
  Crossing Cross(Seam seam) const;

  Pattern pattern;
  Behavior behavior = kIsolated;
  bool invert = false;  // Whether the delimiters are the gaps between the matches.
};

using Step = std::variant<UnicodeForm, Prefix, Replace, Split>;

Crossing Cross(const Step& step, Seam& seam);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_STEPS_H_
