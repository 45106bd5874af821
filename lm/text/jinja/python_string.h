// The operations of Python's `str`, on UTF-8. A malformed byte counts as a character.
//
//   Strip("\u00a0hi\n", Side::kBoth);  // "hi"
#ifndef BATON_LM_TEXT_JINJA_PYTHON_STRING_H_
#define BATON_LM_TEXT_JINJA_PYTHON_STRING_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::lm::internal::jinja {

// Removes the first character of `text`, which must have one, and returns its bytes.
std::string_view TakeCharacter(std::string_view& text);

// The code point of a character that `TakeCharacter` gave, or U+FFFD if it is malformed.
char32_t CodeOf(std::string_view character);
std::string Utf8(char32_t code);

std::vector<std::string_view> Characters(std::string_view text);
size_t CountCharacters(std::string_view text);

bool IsSpace(char32_t code);
bool IsPrintable(char32_t code);

enum class Side { kLeft, kRight, kBoth };

// Removes any of `characters` from one or both sides of `text`. By default it removes white space.
std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = std::nullopt);

// Like `text.find(part, from)`, in linear time.
size_t Find(std::string_view text, std::string_view part, size_t from = 0);
size_t FindLast(std::string_view text, std::string_view part);

// Splits at `separator`, or else at runs of white space, from the left or the right. A negative
// `limit` on the number of splits means none.
std::vector<std::string_view> Split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t limit,
                                    Side from);
std::vector<std::string_view> SplitLines(std::string_view text, bool keep_ends);

// Replaces `old_part` with `new_part` at most `limit` times, or everywhere if `limit` is negative.
std::string Replace(std::string_view text, std::string_view old_part, std::string_view new_part,
                    int64_t limit);

enum class Case { kLower, kUpper, kCapitalized, kTitle };

// Python's `lower`, `upper`, `capitalize` or `title`. Refuses the few letters, such as ligatures,
// whose capital is several letters, except for "ß".
std::string ChangeCase(std::string_view text, Case to);

// Escapes `text` as MarkupSafe's `escape` does.
std::string EscapeHtml(std::string_view text);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_PYTHON_STRING_H_
