#include "baton/lm/text/jinja/python_string.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

utf8proc_category_t Category(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

std::string_view LastCharacter(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(4, text.size()); ++size) {
    const std::string_view last = text.substr(text.size() - size);
    if (FirstCharacter(last).size == size) return last;
  }
  return text.substr(text.size() - 1);
}

// The next word from one side of `text`, which has no white space on that side.
std::string_view TakeWord(std::string_view& text, Side from) {
  const std::string_view whole = text;
  while (!text.empty()) {
    std::string_view rest = text;
    const std::string_view next = from == Side::kLeft ? TakeCharacter(rest) : LastCharacter(text);
    if (IsSpace(CodeOf(next))) break;
    text = from == Side::kLeft ? rest : text.substr(0, text.size() - next.size());
  }
  Budget::SpendBytes(4 * (whole.size() - text.size()));
  return from == Side::kLeft ? whole.substr(0, whole.size() - text.size())
                             : whole.substr(text.size());
}

bool IsCased(char32_t code) {
  const auto point = static_cast<int32_t>(code);
  const utf8proc_category_t category = Category(code);
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
         category == UTF8PROC_CATEGORY_LT || code == U'ª' || code == U'º' ||
         utf8proc_tolower(point) != point || utf8proc_toupper(point) != point;
}

bool IsCaseIgnorable(char32_t code) {
  const utf8proc_category_t category = Category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(
             U"'.:\u00b7\u0387\u055f\u05f4\u2018\u2019\u2024\u2027\ufe13\ufe52"
             U"\ufe55\uff07\uff0e\uff1a")
                 .find(code) != kNowhere;
}

// Whether the nearest character from `at` in `direction` that is not ignorable has a case.
bool CasedBeside(const std::vector<std::string_view>& characters, int64_t at, int direction) {
  for (at += direction; at >= 0 && at < std::ssize(characters); at += direction) {
    const char32_t code = CodeOf(characters[at]);
    if (!IsCaseIgnorable(code)) return IsCased(code);
  }
  return false;
}

std::string LowerCharacter(const std::vector<std::string_view>& characters, int64_t at) {
  const char32_t code = CodeOf(characters[at]);
  if (code == U'İ') return "i\u0307";
  if (code == U'Σ' && CasedBeside(characters, at, -1) && !CasedBeside(characters, at, 1)) {
    return "ς";
  }
  return Utf8(utf8proc_tolower(static_cast<int32_t>(code)));
}

std::string CapitalCharacter(char32_t code, bool title) {
  if (code == U'ß') return title ? "Ss" : "SS";
  if (code == U'İ' || code == U'ẞ') return Utf8(code);
  const auto point = static_cast<int32_t>(code);
  std::array<int32_t, 4> folded{};
  if (utf8proc_decompose_char(point, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr) >
      1) {
    Refuse("the capital of '", Utf8(code), "'");
  }
  return Utf8(title ? utf8proc_totitle(point) : utf8proc_toupper(point));
}

}  // namespace

std::string_view TakeCharacter(std::string_view& text) {
  const size_t size =
      static_cast<uint8_t>(text[0]) < 0x80 ? 1 : std::max<size_t>(1, FirstCharacter(text).size);
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

char32_t CodeOf(std::string_view character) {
  if (static_cast<uint8_t>(character[0]) < 0x80) return character[0];
  const Character first = FirstCharacter(character);
  return first.size == 0 ? U'\ufffd' : first.code;
}

std::string Utf8(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(),
          bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data())};
}

std::vector<std::string_view> Characters(std::string_view text) {
  Budget::Spend(text.size());
  std::vector<std::string_view> characters;
  while (!text.empty()) characters.push_back(TakeCharacter(text));
  return characters;
}

size_t CountCharacters(std::string_view text) {
  Budget::SpendBytes(text.size());
  size_t count = 0;
  for (; !text.empty(); ++count) TakeCharacter(text);
  return count;
}

bool IsSpace(char32_t code) {
  if (code < 0x80) return (code >= 9 && code <= 13) || (code >= 28 && code <= 32);
  return code == 0x85 || code == 0x2028 || code == 0x2029 || Category(code) == UTF8PROC_CATEGORY_ZS;
}

bool IsPrintable(char32_t code) {
  // The separators and the control categories come last, from Zs on.
  const utf8proc_category_t category = Category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  const auto goes = [&](std::string_view character) {
    Budget::Spend(1);
    return characters ? Find(*characters, character) != kNowhere : IsSpace(CodeOf(character));
  };
  while (side != Side::kRight && !text.empty()) {
    std::string_view rest = text;
    if (!goes(TakeCharacter(rest))) break;
    text = rest;
  }
  while (side != Side::kLeft && !text.empty()) {
    const std::string_view last = LastCharacter(text);
    if (!goes(last)) break;
    text.remove_suffix(last.size());
  }
  return text;
}

size_t Find(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return kNowhere;
  if (part.empty()) return from;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t end = found == nullptr ? text.size() : found - text.data() + part.size();
  Budget::SpendBytes(end - from);
  return found == nullptr ? kNowhere : end - part.size();
}

size_t FindLast(std::string_view text, std::string_view part) {
  for (size_t end = text.size() + 1; end-- > part.size();) {
    Budget::SpendBytes(part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return kNowhere;
}

std::vector<std::string_view> Split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t limit,
                                    Side from) {
  if (separator && separator->empty()) Fail("empty separator");
  const bool left = from == Side::kLeft;
  std::vector<std::string_view> parts;
  if (!separator) text = Strip(text, from);
  while (std::ssize(parts) != limit && !text.empty()) {
    CheckItemCount(parts.size());
    if (!separator) {
      parts.push_back(TakeWord(text, from));
      text = Strip(text, from);
      continue;
    }
    const size_t at = left ? Find(text, *separator) : FindLast(text, *separator);
    if (at == kNowhere) break;
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator->size());
    parts.push_back(left ? before : after);
    text = left ? after : before;
  }
  if (separator || !text.empty()) parts.push_back(text);
  if (!left) std::ranges::reverse(parts);
  return parts;
}

std::vector<std::string_view> SplitLines(std::string_view text, bool keep_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  Budget::SpendBytes(8 * text.size());
  std::vector<std::string_view> lines;
  std::string_view line = text;
  while (!text.empty()) {
    const size_t size = line.size() - text.size();
    const char32_t code = CodeOf(TakeCharacter(text));
    if (kBreaks.find(code) == kNowhere) continue;
    if (code == '\r' && text.starts_with('\n')) text.remove_prefix(1);
    lines.push_back(line.substr(0, keep_ends ? line.size() - text.size() : size));
    CheckItemCount(lines.size());
    line = text;
  }
  if (!line.empty()) lines.push_back(line);
  return lines;
}

std::string Replace(std::string_view text, std::string_view old_part, std::string_view new_part,
                    int64_t limit) {
  std::string out;
  for (int64_t done = 0; done != limit; ++done) {
    const size_t at = Find(text, old_part);
    if (at == kNowhere) break;
    Append(out, text.substr(0, at));
    Append(out, new_part);
    text.remove_prefix(at + old_part.size());
    if (!old_part.empty()) continue;
    if (text.empty()) break;
    Append(out, TakeCharacter(text));
  }
  Append(out, text);
  return out;
}

std::string ChangeCase(std::string_view text, Case to) {
  const std::vector<std::string_view> characters = Characters(text);
  std::string out;
  bool in_word = false;
  for (int64_t i = 0; i < std::ssize(characters); ++i) {
    const char32_t code = CodeOf(characters[i]);
    if (code == U'\ufffd') {
      out += characters[i];
    } else if (to == Case::kUpper || (to == Case::kCapitalized && i == 0) ||
               (to == Case::kTitle && !in_word)) {
      out += CapitalCharacter(code, /*title=*/to != Case::kUpper);
    } else {
      out += LowerCharacter(characters, i);
    }
    in_word = to == Case::kTitle && IsCased(code);
  }
  return out;
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}});
}

}  // namespace baton::lm::internal::jinja
