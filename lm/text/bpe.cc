#include "baton/lm/text/bpe.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/lm/text/byte_spelling.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

// Bounds on a cache, so that its memory does not grow with the corpus.
constexpr size_t kMostCachedWords = 50'000;
constexpr size_t kMostCachedTokens = 250'000;
constexpr size_t kLongestCachedWord = 64;

constexpr int32_t kNone = -1;

absl::Status NotInVocabulary(std::string_view user, const std::string& token) {
  return absl::InvalidArgumentError(
      absl::StrCat(user, " needs ", Quote(token), ", which is not in the vocabulary"));
}

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), options_(std::move(options)) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text(1, static_cast<char>(byte));
    byte_ids_[byte] = Find(options_.byte_level ? Spell(text) : text);
    fallback_ids_[byte] = options_.byte_fallback ? Find(absl::StrFormat("<0x%02X>", byte)) : kNone;
  }
  complete_fallback_ = std::ranges::count(fallback_ids_, kNone) == 0;
  absl::flat_hash_set<int32_t> ids;
  for (const auto& [token, id] : vocabulary_) distinct_ids_ &= ids.insert(id).second;
}

int32_t Bpe::Find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? kNone : found->second;
}

absl::Status Bpe::AddMerge(const std::string& left, const std::string& right) {
  const std::string both = left + right;
  const int32_t left_id = Find(left), right_id = Find(right), id = Find(both);
  if (left_id == kNone) return NotInVocabulary("a merge", left);
  if (right_id == kNone) return NotInVocabulary("a merge", right);
  if (id == kNone) return NotInVocabulary("a merge", both);
  merges_[{left_id, right_id}] = {next_rank_++, id};
  joined_.emplace(LastCharacter(left).code, FirstCharacter(right).code);
  return absl::OkStatus();
}

absl::StatusOr<std::span<const Bpe::Token>> Bpe::Encode(std::string_view word, Cache& cache) const {
  const bool cached = word.size() <= kLongestCachedWord;
  if (cached) {
    if (const auto known = cache.words_.find(word); known != cache.words_.end()) {
      return std::span<const Token>(cache.tokens_)
          .subspan(known->second.first, known->second.second);
    }
  } else if (word.size() > std::numeric_limits<int32_t>::max() / 2) {
    return absl::InvalidArgumentError("the text has a word of over 1 GiB");
  }
  cache.word_.clear();
  const int32_t whole =
      options_.ignore_merges ? Find(options_.byte_level ? Spell(word) : word) : kNone;
  if (whole != kNone) {
    cache.word_.push_back({whole, 0, static_cast<int32_t>(word.size())});
  } else {
    ABSL_RETURN_IF_ERROR(StartWord(word, cache.word_));
    if (!merges_.empty()) ApplyMerges(cache);
  }
  if (cached) {
    if (cache.words_.size() == kMostCachedWords || cache.tokens_.size() >= kMostCachedTokens) {
      cache.words_.erase(cache.words_.begin(), cache.words_.end());  // Keeps the table's memory.
      cache.tokens_.clear();
    }
    cache.words_.try_emplace(word, cache.tokens_.size(), cache.word_.size());
    cache.tokens_.insert(cache.tokens_.end(), cache.word_.begin(), cache.word_.end());
  }
  return std::span<const Token>(cache.word_);
}

// Gives each character its own token.
absl::Status Bpe::StartWord(std::string_view word, std::vector<Token>& tokens) const {
  // As in `tokenizers`, an unknown token is held back until the next character that has a token, so
  // byte tokens in between come out before it.
  std::optional<Token> unknown;
  const auto flush = [&] {
    if (unknown.has_value()) tokens.push_back(*std::exchange(unknown, std::nullopt));
  };
  for (int32_t begin = 0, end = 0; begin < std::ssize(word); begin = end) {
    const size_t size =
        options_.byte_level ? 1 : std::max<size_t>(FirstCharacter(word.substr(begin)).size, 1);
    const std::string_view unit = word.substr(begin, size);
    end = begin + size;
    const auto lead = static_cast<unsigned char>(unit[0]);
    if (const int32_t id = size == 1 ? byte_ids_[lead] : Find(unit); id != kNone) {
      flush();
      tokens.push_back({id, begin, end});
      continue;
    }
    const std::string bytes = options_.byte_level ? Spell(unit) : std::string(unit);
    if (std::ranges::all_of(bytes, [&](unsigned char b) { return fallback_ids_[b] != kNone; })) {
      for (const unsigned char byte : bytes) tokens.push_back({fallback_ids_[byte], begin, end});
    } else if (options_.refuse_missing) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the vocabulary has no token for the byte 0x%02X", lead));
    } else if (unknown.has_value() && options_.fuse_unknown) {
      unknown->end = end;
    } else if (options_.unknown.has_value()) {
      flush();
      unknown = {Find(*options_.unknown), begin, end};
      if (unknown->id == kNone) return NotInVocabulary("the text", *options_.unknown);
    }
  }
  flush();
  return absl::OkStatus();
}

// Joins neighbours until no merge applies: the lowest rank first, and of equals the leftmost. The
// tokens form a linked list, and a heap of candidates keeps a long word, such as a line of dashes
// or of Chinese, from taking quadratic time.
void Bpe::ApplyMerges(Cache& cache) const {
  std::vector<Token>& tokens = cache.word_;
  std::vector<int32_t>& before = cache.before_;
  std::vector<int32_t>& after = cache.after_;
  std::vector<uint64_t>& heap = cache.heap_;  // Entries: rank << 32 | the left token's index.
  const auto size = static_cast<int32_t>(tokens.size());
  before.resize(size);
  after.resize(size);
  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || after[left] == size) return nullptr;
    const auto found = merges_.find({tokens[left].id, tokens[after[left]].id});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto consider = [&](int32_t left) {
    const Merge* merge = merge_at(left);
    if (merge == nullptr) return;
    heap.push_back(uint64_t{merge->rank} << 32 | static_cast<uint32_t>(left));
    std::ranges::push_heap(heap, std::greater<>());
  };
  for (int32_t i = 0; i < size; ++i) {
    before[i] = i - 1;
    after[i] = i + 1;
    consider(i);
  }
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater<>());
    const uint64_t rank = heap.back() >> 32;
    const auto left = static_cast<int32_t>(heap.back());
    heap.pop_back();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // A stale entry: the pair has changed.
    Token& right = tokens[after[left]];
    tokens[left] = {merge->id, std::min(tokens[left].begin, right.begin),
                    std::max(tokens[left].end, right.end)};
    right.id = kNone;
    after[left] = after[after[left]];
    if (after[left] < size) before[after[left]] = left;
    consider(before[left]);
    consider(left);
  }
  std::erase_if(tokens, [](const Token& token) { return token.id == kNone; });
}

// A unit is a character, or a byte in a byte-level model. A merged token's text is the
// concatenation of its parts. So if no merge joins the last character of the left unit's token to
// the first character of the right unit's token, then nothing ever merges across the two units.
bool Bpe::SeparatesUnits(std::string_view left, std::string_view right) const {
  if (options_.ignore_merges || !distinct_ids_) return false;
  const bool has_left = Find(left) != kNone, has_right = Find(right) != kNone;
  if (!(has_left && has_right) && !complete_fallback_) return false;
  return !joined_.contains(
      {has_left ? FirstCharacter(left).code : U'>', has_right ? FirstCharacter(right).code : U'<'});
}

bool Bpe::Separates(Seam seam) const {
  const std::string left = ToUtf8(seam.left), right = ToUtf8(seam.right);
  if (!options_.byte_level) return SeparatesUnits(left, right);
  return SeparatesUnits(Spell(left.substr(left.size() - 1)), Spell(right.substr(0, 1)));
}

size_t Bpe::FirstPart(std::string_view word) const {
  constexpr std::string_view kSpace = "\u2581";
  if (options_.byte_level) return word.size();
  for (size_t at = 0; (at = word.find(kSpace, at + 1)) != word.npos;) {
    const size_t size = LastCharacter(word.substr(0, at)).size;
    if (size > 0 && SeparatesUnits(word.substr(at - size, size), kSpace)) return at;
  }
  return word.size();
}

}  // namespace baton::lm::internal
