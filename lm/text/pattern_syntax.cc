// A recursive descent writes the translation and, as in Glushkov's construction of an automaton,
// gives each subexpression the atoms that can test its first and last characters. Concatenation and
// repetition then link last atoms to first ones.
#include "baton/lm/text/pattern_syntax.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

constexpr int kDeepestNesting = 50;

std::string Escape(char32_t code) {
  return absl::StrFormat("\\x{%X}", static_cast<uint32_t>(code));
}

absl::Status Refuse(std::string_view what) {
  return absl::UnimplementedError(absl::StrCat("it uses ", what, ", which is not implemented"));
}

// A subexpression. The default one is empty.
struct Node {
  std::string pcre2;
  AtomSet first, last;
  // In any context, the subexpression can match a single character that one of these atoms accepts.
  AtomSet sufficient;
  bool may_be_empty = true;
  bool optional = true;  // Whether it can match the empty string in any context.
};

// One character, or a class such as `\s`.
struct Item {
  std::string pcre2;
  std::optional<char32_t> literal = std::nullopt;
};

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  absl::StatusOr<PatternSyntax> Translate() && {
    ABSL_ASSIGN_OR_RETURN(Node node, Alternatives(0));
    if (!rest_.empty()) return absl::InvalidArgumentError("it has an unmatched )");
    result_.pcre2 = std::move(node.pcre2);
    result_.sufficient = node.sufficient;
    if (node.may_be_empty) result_.local = false;
    return std::move(result_);
  }

 private:
  bool Take(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }

  absl::StatusOr<char32_t> TakeCharacter() {
    const Character next = FirstCharacter(rest_);
    if (next.size == 0) return absl::InvalidArgumentError("it ends too soon");
    rest_.remove_prefix(next.size);
    return next.code;
  }

  absl::StatusOr<Node> NewAtom(const std::string& pcre2) {
    if (result_.atoms.size() == kMostAtoms) {
      return Refuse(absl::StrCat("more than ", kMostAtoms, " characters and classes"));
    }
    const AtomSet self = AtomSet().set(result_.atoms.size());
    result_.atoms.push_back({.pcre2 = caseless_ ? absl::StrCat("(?i:", pcre2, ")") : pcre2});
    result_.consuming |= self;
    return Node{pcre2, self, self, self, /*may_be_empty=*/false, /*optional=*/false};
  }

  void Link(const AtomSet& from, const AtomSet& to) {
    for (size_t i = 0; i < result_.atoms.size(); ++i) {
      if (from[i]) result_.atoms[i].next |= to;
    }
  }

  absl::StatusOr<Node> Alternatives(int depth) {
    if (depth > kDeepestNesting) return Refuse("groups nested so deep");
    ABSL_ASSIGN_OR_RETURN(Node all, Sequence(depth));
    while (Take("|")) {
      previous_literal_ = 0;
      ABSL_ASSIGN_OR_RETURN(const Node other, Sequence(depth));
      absl::StrAppend(&all.pcre2, "|", other.pcre2);
      all.first |= other.first;
      all.last |= other.last;
      all.sufficient |= other.sufficient;
      all.may_be_empty |= other.may_be_empty;
      all.optional |= other.optional;
    }
    return all;
  }

  absl::StatusOr<Node> Sequence(int depth) {
    Node all;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      ABSL_ASSIGN_OR_RETURN(Node next, Primary(depth));
      ABSL_RETURN_IF_ERROR(Repeat(next));
      Link(all.last, next.first);
      all.pcre2 += next.pcre2;
      if (all.may_be_empty) all.first |= next.first;
      all.last = next.may_be_empty ? all.last | next.last : next.last;
      if (!next.optional) all.sufficient.reset();
      if (all.optional) all.sufficient |= next.sufficient;
      all.may_be_empty &= next.may_be_empty;
      all.optional &= next.optional;
    }
    return all;
  }

  // Applies the quantifier that comes next, if any.
  absl::Status Repeat(Node& node) {
    const std::string_view start = rest_;
    uint32_t least = 0, most = UINT32_MAX;
    const bool counted = Take("{");
    if (counted) {
      const std::string_view counts = rest_.substr(0, rest_.find('}'));
      const size_t comma = counts.find(',');
      const std::string_view upper = comma == counts.npos ? counts : counts.substr(comma + 1);
      if (counts.size() == rest_.size() || counts.find_first_not_of("0123456789,") != counts.npos ||
          !absl::SimpleAtoi(counts.substr(0, comma), &least) ||
          (!upper.empty() && !absl::SimpleAtoi(upper, &most)) || most < std::max(least, 1U)) {
        return Refuse("a { that starts none of {n}, {n,} and {n,m}");
      }
      rest_.remove_prefix(counts.size() + 1);
    } else if (Take("+")) {
      least = 1;
    } else if (Take("?")) {
      most = 1;
    } else if (!Take("*")) {
      return absl::OkStatus();
    }
    // To Oniguruma, {n}? is not lazy and {n,m}+ is not possessive: each is a second quantifier.
    const bool lazy = least != most && Take("?");
    const bool possessive = !lazy && !counted && Take("+");
    if (node.may_be_empty && most > 1) return Refuse("a repeat of what may be empty");
    node.pcre2 += start.substr(0, start.size() - rest_.size());
    if (most > 1) Link(node.last, node.first);
    if (least == 0) node.may_be_empty = node.optional = true;
    if (least > 1 || possessive) node.sufficient.reset();
    if (possessive) node.optional = false;
    if (rest_.find_first_of("?*+{") != 0) return absl::OkStatus();
    if (!counted || lazy || rest_[0] == '{') return Refuse("a quantifier after a quantifier");
    node.pcre2 = absl::StrCat("(?:", node.pcre2, ")");
    return Repeat(node);
  }

  absl::StatusOr<Node> Primary(int depth) {
    if (Take("(")) return Group(depth);
    if (rest_.find_first_of("?*+{") == 0) return Refuse("a quantifier of nothing");
    if (Take("^")) {
      result_.local = false;
      return Node{.pcre2 = "(?m:^)", .optional = false};
    }
    if (Take("$")) {
      // Any character can be told from the end of the text here.
      ABSL_ASSIGN_OR_RETURN(const Node any, NewAtom("(?s:.)"));
      result_.consuming &= ~any.first;
      return Node{.pcre2 = "(?=\\n|\\z)", .first = any.first, .optional = false};
    }
    if (Take(".")) return NewAtom("[^\\n]");
    if (Take("[")) {
      const bool negated = Take("^");
      if (negated && caseless_) return Refuse("a negated class that ignores case");
      ABSL_ASSIGN_OR_RETURN(const std::string members, Members(depth));
      return NewAtom(absl::StrCat(negated ? "[^" : "[", members, "]"));
    }
    ABSL_ASSIGN_OR_RETURN(const Item item, NextItem());
    // Ignoring case, Oniguruma lets these pairs match a ligature or a sharp s.
    const char letter = caseless_ ? absl::ascii_tolower(item.literal.value_or(0)) : '\0';
    const std::string pair = {std::exchange(previous_literal_, letter), letter};
    for (const char* folded : {"ss", "st", "ff", "fi", "fl"}) {
      if (pair == folded) return Refuse(absl::StrCat("\"", pair, "\" while ignoring case"));
    }
    return NewAtom(item.pcre2);
  }

  absl::StatusOr<Node> Group(int depth) {
    std::string_view kind = "?:";
    if (rest_.starts_with("?")) {
      const auto kinds = {"?:", "?i:", "?>", "?=", "?!", "?<=", "?<!"};
      const auto found = std::ranges::find_if(kinds, [&](const char* k) { return Take(k); });
      if (found == kinds.end()) return Refuse(absl::StrCat("(", Printable(rest_.substr(0, 2))));
      kind = *found;
    }
    const AtomSet consuming_before = result_.consuming;
    const bool was_caseless = std::exchange(caseless_, caseless_ || kind == "?i:");
    ABSL_ASSIGN_OR_RETURN(Node node, Alternatives(depth + 1));
    caseless_ = was_caseless;
    if (!Take(")")) return absl::InvalidArgumentError("it has an unmatched (");
    node.pcre2 = absl::StrCat("(", kind, node.pcre2, ")");
    if (kind.ends_with(":")) return node;
    node.sufficient.reset();
    node.optional = false;
    if (kind == "?>") return node;
    if (kind.starts_with("?<")) result_.local = false;
    result_.consuming = consuming_before;
    node.last.reset();
    node.may_be_empty = true;
    return node;
  }

  // Translates the members of a character class, up to its closing bracket. A nested class is
  // flattened.
  absl::StatusOr<std::string> Members(int depth) {
    if (depth > kDeepestNesting) return Refuse("classes nested so deep");
    std::string members;
    do {
      for (const char* construct : {"&&", "[:", "[^"}) {
        if (Take(construct)) return Refuse(absl::StrCat(construct, " in a class"));
      }
      if (Take("[")) {
        ABSL_ASSIGN_OR_RETURN(const std::string inner, Members(depth + 1));
        members += inner;
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const Item low, NextItem());
      members += low.pcre2;
      if (rest_.starts_with("-]") || !Take("-")) continue;
      if (rest_.starts_with("[")) return Refuse("a range that ends in a class");
      ABSL_ASSIGN_OR_RETURN(const Item high, NextItem());
      if (!low.literal || !high.literal) return Refuse("a range of classes");
      absl::StrAppend(&members, "-", high.pcre2);
    } while (!Take("]"));
    return members;
  }

  absl::StatusOr<Item> NextItem() {
    ABSL_ASSIGN_OR_RETURN(const char32_t code, TakeCharacter());
    Item item{Escape(code), code};
    if (code == '\\') {
      ABSL_ASSIGN_OR_RETURN(item, Escaped());
    }
    if (caseless_ && item.literal.value_or(0x80) >= 0x80) {
      return Refuse("more than ASCII while ignoring case");
    }
    return item;
  }

  absl::StatusOr<Item> Escaped() {
    // PCRE2's own `\s` would also match U+180E, which Unicode no longer calls a space.
    if (Take("s")) return Item{"\\p{White_Space}"};
    if (Take("S")) return Item{"\\P{White_Space}"};
    if (Take("d")) return Item{"\\p{Nd}"};
    if (Take("D")) return Item{"\\P{Nd}"};
    if (Take("p{")) return Property("\\p{");
    if (Take("P{")) return Property("\\P{");
    if (Take("x{")) return Hexadecimal(rest_.find('}'), "}", 0x10FFFF);
    if (Take("x")) return Hexadecimal(2, "", 0x7F);  // Anything higher is a byte to Oniguruma.
    if (Take("u")) return Hexadecimal(4, "", 0xFFFF);
    ABSL_ASSIGN_OR_RETURN(char32_t code, TakeCharacter());
    if (const size_t i = std::u32string_view(U"tnvfr").find(code); i != std::u32string_view::npos) {
      code = '\t' + i;
    } else if (code < 0x80 && absl::ascii_isalnum(code)) {
      return Refuse(absl::StrCat("\\", ToUtf8(code)));
    }
    return Item{Escape(code), code};
  }

  absl::StatusOr<Item> Property(std::string_view opening) {
    const std::string_view name = rest_.substr(0, rest_.find('}'));
    rest_.remove_prefix(name.size());
    if (!Take("}")) return absl::InvalidArgumentError("it ends too soon");
    // A longer name must be a script's, which PCRE2 would otherwise widen to its extensions.
    const bool category = name.size() <= 2 && name.find_first_of("CLMNPSZ") == 0;
    return Item{absl::StrCat(opening, category ? "" : "sc:", name, "}")};
  }

  absl::StatusOr<Item> Hexadecimal(size_t digits, std::string_view closing, uint32_t most) {
    const std::string_view text = rest_.substr(0, digits);
    rest_.remove_prefix(text.size());
    uint32_t code = 0;
    if (text.size() != digits || !std::ranges::all_of(text, absl::ascii_isxdigit) ||
        !absl::SimpleHexAtoi(text, &code) || code > most || !Take(closing)) {
      return Refuse(absl::StrCat("the character code ", Printable(text.substr(0, 8))));
    }
    return Item{Escape(code), code};
  }

  std::string_view rest_;
  PatternSyntax result_;
  bool caseless_ = false;
  char previous_literal_ = 0;
};

}  // namespace

absl::StatusOr<PatternSyntax> TranslatePattern(std::string_view oniguruma) {
  return Translator(oniguruma).Translate();
}

std::string EscapePattern(std::string_view text) {
  std::string pattern;
  for (Character next; (next = FirstCharacter(text)).size > 0; text.remove_prefix(next.size)) {
    pattern += Escape(next.code);
  }
  return pattern;
}

}  // namespace baton::lm::internal
