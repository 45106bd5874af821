#include "baton/lm/text/steps.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {

bool Prefix::AppliesTo(const Piece& piece) const {
  if (unless_present && piece.text.starts_with(text)) return false;
  return !only_at_start || piece.Origin(0, 1).first == 0;
}

absl::Status Replace::Apply(const Piece& piece, Matcher& matcher, Rewriter& rewriter) const {
  size_t copied = 0;
  for (size_t start = 0; start < piece.text.size();) {
    std::string_view run = piece.text.substr(start);
    if (!piece.well_formed) run = run.substr(0, WellFormedPrefix(run));
    ABSL_RETURN_IF_ERROR(matcher.ForEach(pattern, run, [&](size_t begin, size_t end) {
      rewriter.Copy(copied, start + begin);
      copied = start + end;
      // As in `tokenizers`, the content's origin is the last character that it replaces.
      const size_t last = copied - LastCharacter(run.substr(0, end)).size;
      rewriter.Insert(content, last < copied ? piece.Origin(last, copied) : piece.Origin(0, 1));
      return absl::OkStatus();
    }));
    start += run.size() + 1;
  }
  rewriter.Copy(copied, piece.text.size());
  return absl::OkStatus();
}

Crossing Replace::Cross(Seam& seam) const {
  if (character.has_value() && !content.empty()) {
    if (seam.left == character) seam.left = LastCharacter(content).code;
    if (seam.right == character) seam.right = FirstCharacter(content).code;
    return Crossing::kInside;
  }
  const bool untouched = pattern.Separates(seam.left, seam.right) && !pattern.MayMatch(seam.left) &&
                         !pattern.MayMatch(seam.right);
  return untouched ? Crossing::kInside : Crossing::kUnsafe;
}

absl::Status Split::Apply(const Piece& piece, Matcher& matcher, PieceVisitor visit) const {
  size_t start = 0, done = 0;  // The piece that is growing.
  bool after_delimiter = false;
  const auto flush = [&] {
    return start < done ? visit(piece.Slice(start, done)) : absl::OkStatus();
  };
  // Takes the match or the gap that runs from `done` to `end`.
  const auto take = [&](size_t end, bool delimiter) -> absl::Status {
    const bool joins = (behavior == kMergedWithPrevious && delimiter && !after_delimiter) ||
                       (behavior == kMergedWithNext && !delimiter && after_delimiter) ||
                       (behavior == kContiguous && delimiter == after_delimiter);
    if (!joins) {
      ABSL_RETURN_IF_ERROR(flush());
      start = behavior == kRemoved && delimiter ? end : done;
    }
    done = end;
    after_delimiter = delimiter;
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(
      matcher.ForEach(pattern, piece.text, [&](size_t begin, size_t end) -> absl::Status {
        if (done < begin) {
          ABSL_RETURN_IF_ERROR(take(begin, invert));
        }
        return take(end, !invert);
      }));
  if (done < piece.text.size()) {
    ABSL_RETURN_IF_ERROR(take(piece.text.size(), invert));
  }
  return flush();
}

Crossing Split::Cross(Seam seam) const {
  if (!pattern.Separates(seam.left, seam.right)) return Crossing::kUnsafe;
  const bool gap_before = !pattern.MayMatch(seam.left), gap_after = !pattern.MayMatch(seam.right);
  if (gap_before && gap_after) return Crossing::kInside;
  const bool match_before = pattern.MustMatch(seam.left);
  const bool match_after = pattern.MustMatch(seam.right);
  bool boundary = match_before || match_after;
  if (behavior == kContiguous) {
    boundary = (match_before && gap_after) || (gap_before && match_after);
  } else if (behavior == kMergedWithPrevious) {
    boundary = invert ? match_after : match_before;
  } else if (behavior == kMergedWithNext) {
    boundary = invert ? match_before : match_after;
  }
  return boundary ? Crossing::kBoundary : Crossing::kUnsafe;
}

Crossing Cross(const Step& step, Seam& seam) {
  if (const auto* split = std::get_if<Split>(&step)) return split->Cross(seam);
  if (const auto* replace = std::get_if<Replace>(&step)) return replace->Cross(seam);
  const auto* form = std::get_if<UnicodeForm>(&step);
  return form == nullptr || form->Preserves(seam) ? Crossing::kInside : Crossing::kUnsafe;
}

}  // namespace baton::lm::internal
