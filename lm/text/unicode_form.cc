#include "baton/lm/text/unicode_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

int CombiningClass(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Whether `code` may be reordered with, or composed with, the character before it.
bool Attaches(utf8proc_int32_t code) {
  const bool hangul_vowel_or_final = code >= 0x1160 && code <= 0x11FF;
  return hangul_vowel_or_final || utf8proc_category_string(code)[0] == 'M';
}

// One character's decomposition.
class Decomposition {
 public:
  Decomposition(char32_t code, bool compatibility) {
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
    size_ = utf8proc_decompose_char(code, codes_.data(), std::ssize(codes_), options, nullptr);
  }

  std::span<const utf8proc_int32_t> codes() const { return {codes_.data(), size_}; }

 private:
  std::array<utf8proc_int32_t, 18> codes_;  // Unicode promises that none is longer.
  size_t size_;
};

// Orders the marks of a decomposed cluster, and composes it if asked to. utf8proc's own ordering
// takes quadratic time on a long run of marks.
void Finish(Codes& codes, bool compose) {
  if (codes.size() == 1) return;
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find_if_not(run + 1, codes.end(), CombiningClass);
    if (!std::ranges::is_sorted(run, end, {}, CombiningClass)) {
      std::ranges::stable_sort(run, end, {}, CombiningClass);
    }
    run = end;
  }
  if (!compose) return;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
}

}  // namespace

void UnicodeForm::Normalize(const Piece& piece, Rewriter& rewriter) const {
  const std::string_view text = piece.text;
  Codes codes;
  std::string normalized;
  size_t copied = 0;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = begin + 1;
    if (end < text.size() && ((text[begin] | text[end]) & 0x80) == 0) continue;
    codes.clear();
    for (size_t at = begin; at < text.size(); end = at) {
      const Character next = FirstCharacter(text.substr(at));
      if (next.size == 0) break;
      const Decomposition parts(next.code, compatibility);
      if (at > begin && !Attaches(parts.codes()[0])) break;
      codes.insert(codes.end(), parts.codes().begin(), parts.codes().end());
      at += next.size;
    }
    if (codes.empty()) continue;
    Finish(codes, compose);
    normalized.clear();
    for (const utf8proc_int32_t code : codes) normalized += ToUtf8(code);
    if (normalized == text.substr(begin, end - begin)) continue;
    rewriter.Copy(copied, begin);
    rewriter.Insert(normalized, piece.Origin(begin, end));
    copied = end;
  }
  rewriter.Copy(copied, text.size());
}

bool UnicodeForm::Preserves(Seam seam) const {
  // No composition starts with a control, a number, a punctuation mark or a space.
  if (std::string_view("CNPZ").find(utf8proc_category_string(seam.right)[0]) ==
      std::string_view::npos) {
    return false;
  }
  const std::string text = ToUtf8(seam.left) + ToUtf8(seam.right);
  const Piece piece{.text = text};
  Rewriter rewriter(piece);
  Normalize(piece, rewriter);
  return !Attaches(seam.left) && rewriter.piece().text == text;
}

}  // namespace baton::lm::internal
