// A stretch of text on its way to becoming tokens, which remembers where each byte came from.
//
//   Rewriter rewriter(piece);
//   rewriter.Insert(" ", piece.Origin(0, 1));
//   rewriter.Copy(0, piece.text.size());
//   Visit(rewriter.piece());
#ifndef BATON_LM_TEXT_PIECE_H_
#define BATON_LM_TEXT_PIECE_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace baton::lm::internal {

// The bytes [first, second) of the caller's text.
using Span = std::pair<size_t, size_t>;

struct Piece {
  Piece Slice(size_t begin, size_t end) const {
    Piece part = *this;
    part.text = text.substr(begin, end - begin);
    part.start += begin;
    if (origins != nullptr) part.origins += begin;
    if (begin > 0) part.continued_steps = 0;
    return part;
  }

  // Returns the range of the caller's text that this piece's bytes [begin, end) came from. `begin`
  // must be less than `end`.
  Span Origin(size_t begin, size_t end) const {
    if (origins == nullptr) return {start + begin, start + end};
    return {origins[begin].first, origins[end - 1].second};
  }

  std::string_view text;
  size_t start = 0;               // Its offset in the caller's text, until it is rewritten.
  const Span* origins = nullptr;  // One for each byte, once a tracked piece has been rewritten.
  // Nonzero only for a piece that starts at a cut (see encoder.h). This many of the tokenizer's
  // first steps treat it as the continuation of the piece before the cut, and so add no prefix.
  size_t continued_steps = 0;
  bool tracked = false;      // Whether `Origin` must stay exact.
  bool well_formed = false;  // Whether `text` is known to be valid UTF-8.
};

using PieceVisitor = absl::FunctionRef<absl::Status(const Piece&)>;

// Builds a changed copy of a piece, from left to right.
class Rewriter {
 public:
  explicit Rewriter(const Piece& source) : source_(source) {}

  void Copy(size_t begin, size_t end) {
    text_ += source_.text.substr(begin, end - begin);
    if (!source_.tracked) return;
    for (size_t i = begin; i < end; ++i) origins_.push_back(source_.Origin(i, i + 1));
  }

  void Insert(std::string_view text, const Span& origin) {
    text_ += text;
    if (source_.tracked) origins_.resize(text_.size(), origin);
  }

  size_t size() const { return text_.size(); }

  // Returns the piece built so far, which is valid until the next `Copy` or `Insert`.
  Piece piece() const {
    Piece result = source_;
    result.text = text_;
    result.origins = source_.tracked ? origins_.data() : nullptr;
    return result;
  }

 private:
  Piece source_;
  std::string text_;
  std::vector<Span> origins_;
};

// The characters on either side of a place where a text might be cut.
struct Seam {
  char32_t left, right;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_PIECE_H_
