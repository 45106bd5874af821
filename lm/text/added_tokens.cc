#include "baton/lm/text/added_tokens.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "baton/lm/text/pattern.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

// Unicode's White_Space property.
bool IsSpace(char32_t code) {
  constexpr std::u32string_view kOthers = U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200A) ||
         kOthers.find(code) != std::u32string_view::npos;
}

// `\w` as Unicode defines it. The ranges are the joiners and the symbols that count as alphabetic.
bool IsWordCharacter(char32_t code) {
  static const Pattern kWord =
      *Pattern::Create(R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}\x{24B6}-\x{24E9})"
                       R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189}])");
  return kWord.MustMatch(code);
}

}  // namespace

void AddedTokens::Add(std::string_view text, const AddedToken& token) {
  size_t node = 0;
  for (const char byte : text) {
    node = children_.try_emplace({node, byte}, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  if (!nodes_[node].has_value()) nodes_[node] = token;
  first_bytes_.set(static_cast<unsigned char>(text[0]));

  strips_ |= token.strips_left || token.strips_right;
  Character previous = FirstCharacter(text);
  if (token.single_word) first_characters_of_words_.insert(previous.code);
  for (text.remove_prefix(previous.size); !text.empty(); text.remove_prefix(previous.size)) {
    const Character next = FirstCharacter(text);
    inner_pairs_.emplace(previous.code, next.code);
    previous = next;
  }
  last_characters_.insert(previous.code);
}

std::pair<const AddedToken*, size_t> AddedTokens::Longest(std::string_view text) const {
  std::pair<const AddedToken*, size_t> longest;
  for (size_t size = 0, node = 0; size < text.size();) {
    const auto child = children_.find({node, text[size++]});
    if (child == children_.end()) break;
    node = child->second;
    if (nodes_[node].has_value()) longest = {&*nodes_[node], size};
  }
  return longest;
}

absl::Status AddedTokens::Extract(
    const Piece& piece, PieceVisitor visit_text,
    absl::FunctionRef<void(int32_t id, const Piece& place)> visit_token) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t at = children_.empty() ? text.size() : 0; at < text.size();) {
    if (!first_bytes_[static_cast<unsigned char>(text[at])]) {
      ++at;
      continue;
    }
    const auto [token, size] = Longest(text.substr(at));
    size_t begin = at, end = at + size;
    at += std::max<size_t>(size, 1);
    if (token == nullptr) continue;
    if (token->single_word && (IsWordCharacter(LastCharacter(text.substr(0, begin)).code) ||
                               IsWordCharacter(FirstCharacter(text.substr(end)).code))) {
      continue;
    }
    while (token->strips_left && begin > done) {
      const Character last = LastCharacter(text.substr(0, begin));
      if (!IsSpace(last.code)) break;
      begin -= last.size;
    }
    if (token->strips_right) end = std::max(end, done);
    while (token->strips_right) {
      const Character next = FirstCharacter(text.substr(end));
      if (!IsSpace(next.code)) break;
      end += next.size;
    }
    if (!token->shares_space) at = end;
    if (done < begin) {
      ABSL_RETURN_IF_ERROR(visit_text(piece.Slice(done, begin)));
    }
    if (token->strips_left) begin = std::max(begin, done);
    if (begin < end) visit_token(token->id, piece.Slice(begin, end));
    done = end;
  }
  return done < text.size() ? visit_text(piece.Slice(done, text.size())) : absl::OkStatus();
}

bool AddedTokens::Allow(Seam seam) const {
  return !inner_pairs_.contains({seam.left, seam.right}) && !last_characters_.contains(seam.left) &&
         !first_characters_of_words_.contains(seam.right) && !(strips_ && IsSpace(seam.left));
}

}  // namespace baton::lm::internal
