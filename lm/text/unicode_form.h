// Unicode normalization that keeps track of where each character came from.
//
//   Rewriter rewriter(piece);
//   kNfc.Normalize(piece, rewriter);
#ifndef BATON_LM_TEXT_UNICODE_FORM_H_
#define BATON_LM_TEXT_UNICODE_FORM_H_

#include "baton/lm/text/piece.h"

namespace baton::lm::internal {

// NFC, NFD, NFKC or NFKD.
struct UnicodeForm {
  // Writes the normalized `piece` to `rewriter`. If a character and its combining marks change, the
  // origin of each new byte is that whole cluster. Malformed bytes stay as they are.
  void Normalize(const Piece& piece, Rewriter& rewriter) const;

  // True only if both characters stay as they are in any text, so that each half of the text can be
  // normalized alone.
  bool Preserves(Seam seam) const;

  bool compose = false;
  bool compatibility = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_UNICODE_FORM_H_
