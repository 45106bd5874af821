// The four operations from which every supported normalizer and pre-tokenizer is built. For
// example, `Metaspace` is a `Replace`, a `Prefix` and a `Split`.
//
//   ABSL_RETURN_IF_ERROR(split.Apply(piece, matcher, [&](const Piece& word) { ... }));
//
// A step's `Apply` takes a piece that is not empty. Its `Cross` says whether the step gives the
// same result if the text is cut at a seam, and updates the seam's characters if it rewrites them.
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
  kUnsafe,    // The two halves might give another result than the whole text.
  kInside,    // The result is the same, and the cut still lies inside a piece.
  kBoundary,  // The result is the same, and a piece ends at the cut anyway.
};

// Puts `text` before a piece.
struct Prefix {
  // Whether `piece` gets the prefix, given that it does not continue another.
  bool AppliesTo(const Piece& piece) const;

  std::string text;
  bool unless_present = false;
  bool only_at_start = false;  // Whether only the start of the caller's text gets the prefix.
};

// Replaces each match of `pattern` with `content`.
struct Replace {
  absl::Status Apply(const Piece& piece, Matcher& matcher, Rewriter& rewriter) const;
  Crossing Cross(Seam& seam) const;

  Pattern pattern;
  std::optional<char32_t> character;  // Set if the pattern is this one literal character.
  std::string content;
};

// Splits a piece at delimiters, which are the matches of `pattern`.
struct Split {
  // What becomes of each delimiter.
  enum Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

  // Calls `visit` on each part of `piece`, which must be well-formed UTF-8.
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
