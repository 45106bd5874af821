#include "baton/lm/text/encoder.h"

#include <algorithm>
#include <span>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "baton/lm/text/pattern.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

// The character that holds the byte `at`, or just that byte if it is malformed.
Span CharacterAround(std::string_view text, size_t at) {
  for (size_t back = 0; back <= std::min<size_t>(at, 3); ++back) {
    const size_t size = FirstCharacter(text.substr(at - back)).size;
    if (size > back) return {at - back, at - back + size};
  }
  return {at, at + 1};
}

// Applies a step other than a `Split`.
absl::Status Rewrite(const Step& step, bool continued, const Piece& piece, Matcher& matcher,
                     PieceVisitor visit) {
  Rewriter rewriter(piece);
  if (const auto* prefix = std::get_if<Prefix>(&step)) {
    if (continued || !prefix->AppliesTo(piece)) return visit(piece);
    rewriter.Insert(prefix->text, piece.Origin(0, 1));
    rewriter.Copy(0, piece.text.size());
  } else if (const auto* replace = std::get_if<Replace>(&step)) {
    ABSL_RETURN_IF_ERROR(replace->Apply(piece, matcher, rewriter));
  } else {
    std::get<UnicodeForm>(step).Normalize(piece, rewriter);
  }
  return rewriter.size() == 0 ? absl::OkStatus() : visit(rewriter.piece());
}

// Applies the normalizer from its step `index` on. `visit` is not called if no text is left.
absl::Status Normalize(const EncoderRules& rules, size_t index, const Piece& piece,
                       Matcher& matcher, PieceVisitor visit) {
  if (index == rules.normalizer_steps) return visit(piece);
  return Rewrite(
      rules.steps[index], index < piece.continued_steps, piece, matcher,
      [&](const Piece& next) { return Normalize(rules, index + 1, next, matcher, visit); });
}

}  // namespace

struct Encoder::Workspace {
  Matcher matcher;
  Bpe::Cache cache;
};

// One call of `Encode`. Each piece goes through all the steps before the next piece starts.
class Encoder::Pass {
 public:
  Pass(const Encoder& encoder, Workspace& workspace, std::vector<int32_t>& ids,
       std::vector<Span>* offsets)
      : encoder_(encoder),
        rules_(encoder.rules_),
        workspace_(workspace),
        ids_(ids),
        offsets_(offsets) {}

  absl::Status Run(const Piece& text) {
    const auto add = [&](int32_t id, const Piece& place) { Add(id, place, 0, place.text.size()); };
    const auto pre_tokenize = [&](const Piece& piece) {
      return PreTokenize(rules_.normalizer_steps, piece);
    };
    const auto extract_normalized = [&](const Piece& piece) {
      return encoder_.normalized_tokens_.Extract(piece, pre_tokenize, add);
    };
    const auto normalize = [&](const Piece& piece) {
      return Normalize(rules_, 0, piece, workspace_.matcher, extract_normalized);
    };
    return encoder_.raw_tokens_.Extract(text, normalize, add);
  }

 private:
  void Add(int32_t id, const Piece& piece, size_t begin, size_t end) {
    ids_.push_back(id);
    if (offsets_ != nullptr) offsets_->push_back(piece.Origin(begin, end));
  }

  absl::Status PreTokenize(size_t index, const Piece& piece) {
    const bool last = index == rules_.steps.size();
    const auto next = [&](const Piece& part) { return PreTokenize(index + 1, part); };
    const Split* split = last ? nullptr : std::get_if<Split>(&rules_.steps[index]);
    if (!last && split == nullptr) {
      return Rewrite(rules_.steps[index], index < piece.continued_steps, piece, workspace_.matcher,
                     next);
    }
    if (!piece.well_formed) return IsolateMalformed(index, piece);
    return last ? EncodeWord(piece) : split->Apply(piece, workspace_.matcher, next);
  }

  absl::Status IsolateMalformed(size_t index, const Piece& piece) {
    for (size_t at = 0; at < piece.text.size();) {
      const size_t size = WellFormedPrefix(piece.text.substr(at));
      Piece part = piece.Slice(at, at + std::max<size_t>(size, 1));
      part.well_formed = size > 0;
      ABSL_RETURN_IF_ERROR(part.well_formed ? PreTokenize(index, part) : EncodeWord(part));
      at += part.text.size();
    }
    return absl::OkStatus();
  }

  absl::Status EncodeWord(const Piece& word) {
    for (size_t at = 0; at < word.text.size();) {
      const size_t size = rules_.bpe.FirstPart(word.text.substr(at));
      ABSL_ASSIGN_OR_RETURN(const std::span<const Bpe::Token> tokens,
                            rules_.bpe.Encode(word.text.substr(at, size), workspace_.cache));
      for (const Bpe::Token& token : tokens) Add(token.id, word, at + token.begin, at + token.end);
      at += size;
    }
    return absl::OkStatus();
  }

  const Encoder& encoder_;
  const EncoderRules& rules_;
  Workspace& workspace_;
  std::vector<int32_t>& ids_;
  std::vector<Span>* offsets_;
};

Encoder::Encoder(EncoderRules rules) : rules_(std::move(rules)) {}

Encoder::~Encoder() = default;

absl::StatusOr<std::unique_ptr<const Encoder>> Encoder::Create(EncoderRules rules) {
  std::unique_ptr<Encoder> encoder(new Encoder(std::move(rules)));
  const EncoderRules& kept = encoder->rules_;
  // Two tokens may be normalized alike. `tokenizers` then prefers a special one, and a lower id.
  std::vector<std::pair<std::string_view, AddedToken>> added(kept.added.begin(), kept.added.end());
  std::ranges::stable_sort(added, {}, [](const auto& entry) {
    return std::pair(!entry.second.special, entry.second.id);
  });
  Matcher matcher;
  for (const auto& entry : added) {
    if (!entry.second.normalized) {
      encoder->raw_tokens_.Add(entry.first, entry.second);
      continue;
    }
    ABSL_RETURN_IF_ERROR(Normalize(kept, 0, {.text = entry.first}, matcher, [&](const Piece& text) {
      encoder->normalized_tokens_.Add(text.text, entry.second);
      return absl::OkStatus();
    }));
  }
  // Only `Metaspace`'s own replacement, one step earlier, is sure to leave the start where it was.
  for (size_t i = 2; i < kept.steps.size(); ++i) {
    const auto* prefix = std::get_if<Prefix>(&kept.steps[i]);
    encoder->always_tracks_ |= prefix != nullptr && prefix->only_at_start;
  }
  return encoder;
}

absl::Status Encoder::Encode(std::string_view text, Cut start, size_t end,
                             std::vector<int32_t>& ids, std::vector<Span>* offsets) const {
  std::unique_ptr<Workspace> workspace;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (workspace == nullptr) workspace = std::make_unique<Workspace>();

  const std::string_view part = text.substr(start.at, end - start.at);
  const size_t earlier = offsets == nullptr ? 0 : offsets->size();
  const absl::Status status = Pass(*this, *workspace, ids, offsets)
                                  .Run({.text = part,
                                        .start = start.at,
                                        .continued_steps = start.continued_steps,
                                        .tracked = offsets != nullptr || always_tracks_,
                                        .well_formed = WellFormedPrefix(part) == part.size()});
  if (offsets != nullptr) {
    for (Span& span : std::span(*offsets).subspan(earlier)) {
      span = {CharacterAround(text, span.first).first,
              CharacterAround(text, span.second - 1).second};
    }
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
  return status;
}

// Follows the two characters through the stages in order. Each stage must treat the halves as it
// treats the whole, up to the first that ends a piece there, since no later stage looks across.
std::optional<size_t> Encoder::Judge(Seam seam) const {
  if (!raw_tokens_.Allow(seam)) return std::nullopt;
  for (size_t index = 0;; ++index) {
    if (index == rules_.normalizer_steps && !normalized_tokens_.Allow(seam)) return std::nullopt;
    if (index == rules_.steps.size()) {
      return rules_.bpe.Separates(seam) ? std::optional(index) : std::nullopt;
    }
    const Crossing crossing = Cross(rules_.steps[index], seam);
    if (crossing == Crossing::kUnsafe) return std::nullopt;
    if (crossing == Crossing::kBoundary) return index;
  }
}

Cut Encoder::FindCut(std::string_view text, size_t from) const {
  constexpr size_t kMostRemembered = 1 << 16;
  absl::flat_hash_set<std::pair<char32_t, char32_t>> refused;
  for (size_t at = from; at < text.size(); ++at) {
    const Character right = FirstCharacter(text.substr(at));
    if (right.size == 0) continue;
    const Character left = LastCharacter(text.substr(0, at));
    if (refused.size() == kMostRemembered) refused.clear();
    if (left.size == 0 || !refused.emplace(left.code, right.code).second) continue;
    if (const auto steps = Judge({left.code, right.code})) return {at, *steps};
  }
  return {.at = text.size()};
}

}  // namespace baton::lm::internal
