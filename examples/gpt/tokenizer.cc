#include "baton/examples/gpt/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/examples/gpt/utf8.h"

namespace gpt {
namespace {

// Bounds on the word cache, so that its memory does not grow with the corpus.
constexpr size_t kMostWords = size_t{1} << 19;
constexpr size_t kLongestCachedWord = 64;

// GPT-2's pattern. PCRE2's `\s` would also match U+180E, which Unicode no longer calls a space.
constexpr std::string_view kWordPattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}++| ?\p{N}++| ?[^\p{White_Space}\p{L}\p{N}]++)"
    R"(|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}++)";

bool IsSpace(char32_t code) {
  constexpr std::u32string_view kOthers = U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200A) ||
         kOthers.find(code) != std::u32string_view::npos;
}

std::string_view StripLeft(std::string_view text) {
  while (IsSpace(FirstCharacter(text).code)) text.remove_prefix(FirstCharacter(text).size);
  return text;
}

std::string_view StripRight(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(text.size(), 3); ++size) {
    const Character last = FirstCharacter(text.substr(text.size() - size));
    if (last.size == size && IsSpace(last.code)) text.remove_suffix(std::exchange(size, 0));
  }
  return text;
}

size_t WellFormedPrefix(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    const size_t size = (text[end] & 0x80) == 0 ? 1 : FirstCharacter(text.substr(end)).size;
    if (size == 0) break;
    end += size;
  }
  return end;
}

// Joins neighbours until no merge applies: the lowest rank first, and of equals the leftmost. The
// heap keeps a long word, such as a line of dashes or of Chinese, from taking quadratic time.
template <typename Word>
void ApplyMerges(const Vocabulary& vocabulary, Word& ids) {
  constexpr int32_t kGone = -1;
  const int64_t size = std::ssize(ids);
  std::vector<int64_t> before(size), after(size);
  using Candidate = std::pair<int32_t, int64_t>;  // A rank, and where its left token is.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto merge_at = [&](int64_t left) -> const Vocabulary::Merge* {
    if (left < 0 || after[left] == size) return nullptr;
    const auto found = vocabulary.merges.find({ids[left], ids[after[left]]});
    return found == vocabulary.merges.end() ? nullptr : &found->second;
  };
  const auto consider = [&](int64_t left) {
    if (const auto* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int64_t i = 0; i < size; ++i) {
    before[i] = i - 1;
    after[i] = i + 1;
    consider(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const auto* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the two has been merged since.
    ids[left] = merge->id;
    ids[after[left]] = kGone;
    after[left] = after[after[left]];
    if (after[left] < size) before[after[left]] = left;
    consider(before[left]);
    consider(left);
  }
  ids.erase(std::remove(ids.begin(), ids.end(), kGone), ids.end());
}

}  // namespace

class Tokenizer::Splitter {
 public:
  Splitter() {
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kWordPattern.data()),
                              kWordPattern.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &error_,
                              &offset, nullptr));
    // Where this fails, the pattern is interpreted.
    if (code_ != nullptr) pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  // `text` must be well-formed, and not empty.
  absl::StatusOr<std::string_view> FirstWord(std::string_view text) {
    const int result = code_ == nullptr
                           ? -error_
                           : pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                         text.size(), 0, PCRE2_NO_UTF_CHECK, match_.get(), nullptr);
    if (result < 0) return absl::InternalError(absl::StrCat("PCRE2 failed with code ", result));
    return text.substr(0, pcre2_get_ovector_pointer(match_.get())[1]);
  }

 private:
  int error_ = 0;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

Tokenizer::Tokenizer(const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), splitter_(std::make_unique<Splitter>()) {
  // In reverse order, a token comes before those that are prefixes of it.
  for (auto token = vocabulary.added.rbegin(); token != vocabulary.added.rend(); ++token) {
    added_[static_cast<unsigned char>(token->first[0])].push_back(&*token);
  }
}

Tokenizer::~Tokenizer() = default;

absl::Status Tokenizer::Encode(std::string_view text, Sink sink) {
  return EncodeAroundAdded(text, /*normalized=*/false, sink);
}

absl::Status Tokenizer::EncodeAroundAdded(std::string_view text, bool normalized, Sink sink) {
  const auto encode_between = [&](std::string_view part) {
    return normalized ? EncodePlain(part, sink) : EncodeAroundAdded(part, true, sink);
  };
  for (size_t at = 0; at < text.size();) {
    const auto& candidates = added_[static_cast<unsigned char>(text[at])];
    const auto found = std::ranges::find_if(candidates, [&](const auto* token) {
      return token->second.normalized == normalized && text.substr(at).starts_with(token->first);
    });
    if (found == candidates.end()) {
      ++at;
      continue;
    }
    const auto& [spelling, token] = **found;
    const std::string_view left = text.substr(0, at);
    ABSL_RETURN_IF_ERROR(encode_between(token.strips_left ? StripRight(left) : left));
    sink(token.id);
    text.remove_prefix(std::exchange(at, 0) + spelling.size());
    if (token.strips_right) text = StripLeft(text);
  }
  return encode_between(text);
}

absl::Status Tokenizer::EncodePlain(std::string_view text, Sink sink) {
  std::string prefixed;
  if (vocabulary_.add_prefix_space && !text.empty() && text[0] != ' ') {
    prefixed = absl::StrCat(" ", text);
    text = prefixed;
  }
  while (!text.empty()) {
    std::string_view run = text.substr(0, WellFormedPrefix(text));
    if (run.empty()) {
      ABSL_RETURN_IF_ERROR(EncodeWord(text.substr(0, 1), sink));
    }
    text.remove_prefix(std::max<size_t>(run.size(), 1));
    while (!run.empty()) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view word, splitter_->FirstWord(run));
      ABSL_RETURN_IF_ERROR(EncodeWord(word, sink));
      run.remove_prefix(word.size());
    }
  }
  return absl::OkStatus();
}

absl::Status Tokenizer::EncodeWord(std::string_view word, Sink sink) {
  if (const auto known = words_.find(word); known != words_.end()) {
    for (const int32_t id : known->second) sink(id);
    return absl::OkStatus();
  }
  Word ids;
  for (const unsigned char byte : word) {
    ids.push_back(vocabulary_.byte_ids[byte]);
    if (ids.back() >= 0) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("the vocabulary has no token for the byte 0x%02X", byte));
  }
  ApplyMerges(vocabulary_, ids);
  for (const int32_t id : ids) sink(id);
  if (word.size() <= kLongestCachedWord) {
    if (words_.size() == kMostWords) words_.clear();
    ids.shrink_to_fit();
    words_.emplace(word, std::move(ids));
  }
  return absl::OkStatus();
}

std::string Decode(const Vocabulary& vocabulary, const std::vector<int64_t>& tokens) {
  std::string text;
  for (const int64_t token : tokens) {
    const auto found = vocabulary.texts.find(static_cast<int32_t>(token));
    text += found == vocabulary.texts.end() ? "\uFFFD" : found->second;
  }
  return text;
}

}  // namespace gpt
