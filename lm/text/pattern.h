// A tokenizer's regular expression. `tokenizers` matches these with Oniguruma. Baton translates
// them for PCRE2, which then finds the same matches.
//
//   ABSL_ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Create(R"(\p{N}+)"));
//   Matcher matcher;
//   return matcher.ForEach(pattern, text, [&](size_t begin, size_t end) { ... });
#ifndef BATON_LM_TEXT_PATTERN_H_
#define BATON_LM_TEXT_PATTERN_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {

// Immutable, and cheap to copy.
class Pattern {
 public:
  static absl::StatusOr<Pattern> Create(std::string_view oniguruma);

  // Returns true only if cutting any text between `left` and `right` leaves its matches unchanged.
  bool Separates(char32_t left, char32_t right) const;

  // Returns false only if no match can ever contain the character `code`.
  bool MayMatch(char32_t code) const;

  // Returns true only if the character `code` is part of a match wherever it appears.
  bool MustMatch(char32_t code) const;

 private:
  friend class Matcher;
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

// The memory that one thread needs to match any pattern.
class Matcher {
 public:
  Matcher();
  ~Matcher();

  // Calls `visit(begin, end)` for each match in `text`, which must be well-formed UTF-8. `visit`
  // returns a status, and may use this matcher. An empty match is skipped where another match ends.
  template <typename Visit>
  absl::Status ForEach(const Pattern& pattern, std::string_view text, Visit visit) {
    for (size_t from = 0, last_end = text.npos; from <= text.size();) {
      const Match match = Find(pattern, text, from);
      if (match.code < 0) return ToStatus(match.code);
      if (match.end == last_end) {
        from += std::max<size_t>(FirstCharacter(text.substr(from)).size, 1);
        continue;
      }
      from = last_end = match.end;
      ABSL_RETURN_IF_ERROR(visit(match.begin, match.end));
    }
    return absl::OkStatus();
  }

 private:
  struct Memory;
  struct Match {
    int code;  // PCRE2's return code, which is negative if there is no match.
    size_t begin, end;
  };

  Match Find(const Pattern& pattern, std::string_view text, size_t from);
  static absl::Status ToStatus(int code);

  std::unique_ptr<Memory> memory_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_PATTERN_H_
