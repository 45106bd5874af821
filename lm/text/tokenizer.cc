#include "baton/lm/text/tokenizer.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "baton/lm/text/byte_spelling.h"
#include "baton/lm/text/parallel_encoding.h"
#include "baton/lm/text/tokenizer_files.h"
#include "baton/lm/text/tokenizer_reader.h"
#include "nlohmann/json.hpp"

namespace baton::lm {

struct Tokenizer::Parts : internal::TokenizerParts {
  explicit Parts(TokenizerParts parts) : TokenizerParts(std::move(parts)) {}
};

absl::StatusOr<Tokenizer> Tokenizer::Open(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(Files files, internal::ReadTokenizerFiles(folder));
  ABSL_ASSIGN_OR_RETURN(auto parts, internal::ReadTokenizer(std::move(files), folder));
  return Tokenizer(std::make_shared<const Parts>(std::move(parts)));
}

Tokenizer Tokenizer::Bytes(int64_t size) {
  internal::TokenizerParts parts;
  parts.size = std::clamp<int64_t>(size, 0, 256);
  internal::Vocabulary vocabulary;
  nlohmann::json listed;
  for (int32_t byte = 0; byte < parts.size; ++byte) {
    const std::string spelling = internal::Spell(std::string(1, static_cast<char>(byte)));
    vocabulary[spelling] = byte;
    listed[spelling] = byte;
    parts.tokens[byte] = {.spelling = spelling};
  }
  // Neither call of `Create` can fail on these fixed arguments.
  parts.encoder = *internal::Encoder::Create(
      {.bpe = internal::Bpe(std::move(vocabulary), {.byte_level = true, .refuse_missing = true})});
  parts.decoder = *internal::Decoder::Create({{"type", "ByteLevel"}});
  const nlohmann::json settings = {{"tokenizer_class", "GPT2Tokenizer"},
                                   {"bos_token", nullptr},
                                   {"eos_token", nullptr},
                                   {"unk_token", nullptr}};
  parts.files = {{"vocab.json", listed.dump() + "\n"},
                 {"merges.txt", "#version: 0.2\n"},
                 {"tokenizer_config.json", settings.dump(2) + "\n"}};
  return Tokenizer(std::make_shared<const Parts>(std::move(parts)));
}

absl::StatusOr<Encoding> Tokenizer::Encode(std::string_view text,
                                           const EncodeOptions& options) const {
  Encoding encoding;
  const auto add_special = [&](const std::vector<int32_t>& ids, size_t at) {
    if (!options.add_special_tokens) return;
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    if (options.offsets) encoding.offsets.resize(encoding.ids.size(), {at, at});
  };
  add_special(parts_->before, 0);
  ABSL_RETURN_IF_ERROR(parts_->encoder->Encode(text, {}, text.size(), encoding.ids,
                                               options.offsets ? &encoding.offsets : nullptr));
  add_special(parts_->after, text.size());
  return encoding;
}

absl::Status Tokenizer::EncodeLong(
    std::string_view text, int threads,
    absl::FunctionRef<absl::Status(std::span<const int32_t> ids, size_t bytes_done)> sink) const {
  constexpr size_t kPartSize = 128 << 10;
  return internal::EncodeInParts(*parts_->encoder, text, kPartSize, threads, sink);
}

std::string Tokenizer::Decode(std::span<const int32_t> ids, const DecodeOptions& options) const {
  std::vector<std::string> spellings;
  spellings.reserve(ids.size());
  for (const int32_t id : ids) {
    const auto found = parts_->tokens.find(id);
    if (found == parts_->tokens.end()) {
      spellings.emplace_back("\uFFFD");
    } else if (!(options.skip_special_tokens && found->second.special)) {
      spellings.push_back(found->second.spelling);
    }
  }
  return parts_->decoder.Decode(std::move(spellings));
}

int64_t Tokenizer::size() const { return parts_->size; }

std::optional<int32_t> Tokenizer::end_of_text() const { return parts_->end_of_text; }

bool Tokenizer::IsAdded(int32_t id) const {
  const auto found = parts_->tokens.find(id);
  return found != parts_->tokens.end() && found->second.added;
}

const std::map<std::string, std::string>& Tokenizer::special_tokens() const {
  return parts_->roles;
}

const Files& Tokenizer::files() const { return parts_->files; }

}  // namespace baton::lm
