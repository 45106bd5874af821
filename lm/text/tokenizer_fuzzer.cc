// Fuzzes tokenizers: any tokenizer.json is read or refused without a fault, and one that is read
// gives a text the same ids whether the text is whole or cut at every place where it may be.
//
// The input's lines are the text, a pattern, an added token, and JSON that patches a small valid
// tokenizer. The first two bytes choose that tokenizer's parts.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "baton/lm/text/byte_spelling.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/parallel_encoding.h"
#include "baton/lm/text/tokenizer_reader.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {
namespace {

using ::nlohmann::json;

// Every pair of these characters merges, so that a wrong cut changes the ids.
json Model(bool byte_level) {
  const std::array<std::string, 7> characters = {
      "a", "s", "1", "'", "<", byte_level ? Spell(" ") : "\u2581", byte_level ? Spell("\r") : "\r"};
  json vocab = {{"<unk>", 0}}, merges = json::array();
  const auto add = [&](const std::string& token) { vocab.emplace(token, vocab.size()); };
  for (int byte = 0; byte < 256; ++byte) {
    add(byte_level ? Spell(std::string(1, static_cast<char>(byte)))
                   : absl::StrFormat("<0x%02X>", byte));
  }
  for (const std::string& left : characters) {
    add(left);
    for (const std::string& right : characters) {
      add(left + right);
      merges.push_back(json::array({left, right}));
    }
  }
  return {{"vocab", vocab}, {"merges", merges}, {"byte_fallback", !byte_level}};
}

json Describe(uint32_t choices, const std::string& pattern, const std::string& added) {
  const auto choose = [&](uint32_t count) {
    return std::exchange(choices, choices / count) % count;
  };
  static const json kModels = {Model(false), Model(true)};
  static const json kNormalizers = json::parse(R"([null, {"type": "NFC"}, {"type": "NFKD"},
      {"type": "Prepend", "prepend": "a"},
      {"type": "Replace", "pattern": {"String": "a1"}, "content": ""}])");
  constexpr std::array kBehaviors = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                     "Contiguous"};
  const bool byte_level = choose(2) == 1;
  json last = {{"type", "ByteLevel"}, {"add_prefix_space", choose(2) == 1}};
  if (!byte_level) {
    last = {{"type", "Metaspace"},
            {"replacement", "\u2581"},
            {"prepend_scheme", choose(2) == 1 ? "first" : "always"}};
  }
  last[byte_level ? "use_regex" : "split"] = choose(2) == 1;
  const json split = {{"type", "Split"},
                      {"pattern", {{"Regex", pattern}}},
                      {"behavior", kBehaviors[choose(kBehaviors.size())]},
                      {"invert", choose(2) == 1}};
  json token = {{"id", 1000}, {"content", added.empty() ? "<s>" : added}};
  for (const char* flag : {"lstrip", "rstrip", "single_word", "normalized"}) {
    token[flag] = choose(2) == 1;
  }
  const json steps = pattern.empty() ? json::array({last}) : json::array({split, last});
  return {{"model", kModels[byte_level ? 1 : 0]},
          {"normalizer", kNormalizers[choose(kNormalizers.size())]},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
          {"decoder", last},
          {"added_tokens", json::array({token})}};
}

void Fuzz(std::string_view input) {
  if (input.size() < 2) return;
  std::vector<std::string> lines = absl::StrSplit(input.substr(2), absl::MaxSplits('\n', 3));
  lines.resize(4);
  const std::string& text = lines[0];
  json description = Describe(static_cast<uint8_t>(input[0]) * 256 + static_cast<uint8_t>(input[1]),
                              lines[1], lines[2]);
  if (const auto patch = ParseJsonObject(lines[3], ""); patch.ok()) description.merge_patch(*patch);
  const auto parts = ReadTokenizer(
      {{"tokenizer.json", description.dump(-1, ' ', false, json::error_handler_t::replace)}}, "");
  if (!parts.ok()) return;

  std::vector<int32_t> whole, cut;
  std::vector<Span> offsets;
  if (!parts->encoder->Encode(text, {}, text.size(), whole, &offsets).ok()) return;
  if (offsets.size() != whole.size()) std::abort();
  for (const auto& [begin, end] : offsets) {
    if (begin > text.size() || end > text.size()) std::abort();
  }
  const auto collect = [&](std::span<const int32_t> ids, size_t /*bytes_done*/) {
    cut.insert(cut.end(), ids.begin(), ids.end());
    return absl::OkStatus();
  };
  if (EncodeInParts(*parts->encoder, text, 1, 1, collect).ok() && cut != whole) std::abort();

  std::vector<std::string> spellings;
  spellings.reserve(whole.size());
  for (const int32_t id : whole) spellings.push_back(parts->tokens.at(id).spelling);
  parts->decoder.Decode(std::move(spellings));
}

}  // namespace
}  // namespace baton::lm::internal

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baton::lm::internal::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
