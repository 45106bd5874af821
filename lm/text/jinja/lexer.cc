#include "baton/lm/text/jinja/lexer.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {
namespace {

using Type = Token::Type;
constexpr size_t kNowhere = std::string_view::npos;

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Removes an escape from `text`, which starts just after the backslash, and returns its meaning.
std::string TakeEscape(std::string_view& text) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char letter = text[0];
  if (letter >= '0' && letter <= '7') {
    char32_t code = 0;
    for (int i = 0; i < 3 && !text.empty() && text[0] >= '0' && text[0] <= '7'; ++i) {
      code = 8 * code + (text[0] - '0');
      text.remove_prefix(1);
    }
    return Utf8(code);
  }
  if (letter == 'N' || !absl::ascii_isascii(letter)) {
    Refuse("the escape '\\", TakeCharacter(text), "'");
  }
  text.remove_prefix(1);
  if (letter == '\n') return "";
  if (const size_t at = kLetters.find(letter); at != kNowhere) return {kMeanings[at]};
  if (letter != 'x' && letter != 'u' && letter != 'U') return {'\\', letter};
  const size_t size = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
  const std::string_view digits = text.substr(0, size);
  uint32_t code = 0;
  if (digits.size() < size || !std::ranges::all_of(digits, absl::ascii_isxdigit) ||
      !absl::SimpleHexAtoi(digits, &code) || code > 0x10ffff) {
    Fail("a string has a malformed escape");
  }
  if (code >= 0xd800 && code < 0xe000) Refuse("the escape of a surrogate");
  text.remove_prefix(size);
  return Utf8(code);
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != kNowhere && rest_.substr(at + 1, 1).find_first_of("{%#") == kNowhere) {
        at = rest_.find('{', at + 1);
      }
      if (at == kNowhere) {
        Emit(Type::kText, rest_);
        break;
      }
      const char opener = rest_[at + 1];
      ReadTextAndOpener(at);
      if (opener == '#') {
        SkipComment();
      } else if (opener == '{' || !ReadRaw()) {
        ReadTag(/*block=*/opener == '%');
      }
    }
    Emit(Type::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Emit(Type type, std::string_view text) {
    tokens_.push_back({.type = type, .text = std::string(text), .line = line_});
  }

  void Skip(size_t size) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
    rest_.remove_prefix(size);
  }

  bool Take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    Skip(prefix.size());
    return true;
  }

  void SkipSpace() { Skip(rest_.size() - Strip(rest_, Side::kLeft).size()); }

  // Reads the text before the tag that opens at `at`, less the white space that the tag removes.
  void ReadTextAndOpener(size_t at) {
    std::string_view text = rest_.substr(0, at);
    const std::string_view sign = rest_.substr(at + 2, 1);
    if (sign == "-") {
      text = Strip(text, Side::kRight);
    } else if (sign != "+" && rest_[at + 1] != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size();
      if ((line_start > 0 || offset == 0 || source_[offset - 1] == '\n') &&
          Strip(text.substr(line_start), Side::kLeft).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) Emit(Type::kText, text);
    Skip(at + (sign == "-" || sign == "+" ? 3 : 2));
  }

  // Reads `closer`, if it is next, and the white space that it removes.
  bool TakeCloser(std::string_view closer) {
    const bool trims = closer != "}}";
    if (Take(closer)) {
      if (trims) Take("\n");
      return true;
    }
    const bool strips = rest_.starts_with('-');
    if (!(strips || (trims && rest_.starts_with('+'))) || rest_.substr(1, 2) != closer)
      return false;
    Skip(3);
    if (strips) SkipSpace();
    return true;
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) Fail("a comment is not closed");
    Skip(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    TakeCloser("#}");
  }

  // What follows `word` and the white space around it, if `text` starts with them.
  static std::string_view AfterWord(std::string_view text, std::string_view word) {
    text = Strip(text, Side::kLeft);
    return text.starts_with(word) ? Strip(text.substr(word.size()), Side::kLeft) : "";
  }

  // Reads a whole raw block, if the tag that was just opened starts one.
  bool ReadRaw() {
    const std::string_view after = AfterWord(rest_, "raw");
    if (!after.starts_with("%}") && !after.starts_with("-%}")) return false;
    Skip(rest_.size() - after.size());
    if (!Take("%}")) TakeCloser("%}");
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      const bool has_sign = rest_.substr(at + 2, 1).find_first_of("+-") == 0;
      const std::string_view end = AfterWord(rest_.substr(at + (has_sign ? 3 : 2)), "endraw");
      if (!end.starts_with("%}") && !end.starts_with("-%}") && !end.starts_with("+%}")) continue;
      ReadTextAndOpener(at);
      Skip(rest_.size() - end.size());
      return TakeCloser("%}");
    }
    Fail("'raw' is not closed");
  }

  void ReadTag(bool block) {
    Emit(block ? Type::kBlockBegin : Type::kPrintBegin, block ? "{%" : "{{");
    const std::string_view closer = block ? "%}" : "}}";
    // Within brackets, "}}" closes dicts. The parser checks that the brackets match.
    int brackets = 0;
    for (SkipSpace(); brackets > 0 || !TakeCloser(closer); SkipSpace()) {
      if (rest_.empty()) Fail("a tag is not closed with '", closer, "'");
      const char first = rest_[0];
      if (first == '"' || first == '\'') {
        ReadString();
      } else if (absl::ascii_isdigit(first)) {
        ReadNumber();
      } else if (IsNameCharacter(first)) {
        const size_t size = std::ranges::find_if_not(rest_, IsNameCharacter) - rest_.begin();
        Emit(Type::kName, rest_.substr(0, size));
        Skip(size);
      } else {
        ReadSymbol();
        if (first == '(' || first == '[' || first == '{') ++brackets;
        if (first == ')' || first == ']' || first == '}') --brackets;
      }
    }
    Emit(block ? Type::kBlockEnd : Type::kPrintEnd, closer);
  }

  void ReadSymbol() {
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (Take(symbol)) return Emit(Type::kSymbol, symbol);
    }
    const std::string_view symbol = TakeCharacter(rest_);
    if (symbol.find_first_of("+-*/%~()[]{}<>=.:|,") != 0) Fail("unexpected '", symbol, "'");
    Emit(Type::kSymbol, symbol);
  }

  void ReadString() {
    std::string_view text = rest_.substr(1);
    std::string decoded;
    while (!text.starts_with(rest_[0])) {
      if (text.size() < 2) Fail("a string is not closed");
      const char next = text[0];
      text.remove_prefix(1);
      if (next == '\\') {
        decoded += TakeEscape(text);
      } else {
        decoded += next;
      }
    }
    Emit(Type::kString, decoded);
    Skip(rest_.size() - text.size() + 1);
  }

  void ReadNumber() {
    const auto at = [&](size_t i) { return i < rest_.size() ? rest_[i] : '\0'; };
    const auto digits_end = [&](size_t i) {
      while (absl::ascii_isdigit(at(i)) || (at(i) == '_' && absl::ascii_isdigit(at(i + 1)))) ++i;
      return i;
    };
    const size_t whole = digits_end(0);
    size_t end = whole;
    // In `x.0.1`, the numbers are indices.
    if (source_[source_.size() - rest_.size() - 1] != '.') {
      if (at(end) == '.' && absl::ascii_isdigit(at(end + 1))) end = digits_end(end + 1);
      const size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
      if ((at(end) == 'e' || at(end) == 'E') && absl::ascii_isdigit(at(exponent))) {
        end = digits_end(exponent);
      }
    }
    if (end == 1 && at(0) == '0' && std::string_view("xXbBoO").find(at(1)) != kNowhere &&
        absl::ascii_isxdigit(at(2))) {
      Refuse("a number that is not decimal");
    }
    Emit(end == whole ? Type::kInteger : Type::kFloat,
         absl::StrReplaceAll(rest_.substr(0, end), {{"_", ""}}));
    Skip(end);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source, int& line) {
  std::string text = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).Run();
}

}  // namespace baton::lm::internal::jinja
