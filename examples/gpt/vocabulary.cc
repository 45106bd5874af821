#include "baton/examples/gpt/vocabulary.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/examples/gpt/json_file.h"
#include "baton/examples/gpt/utf8.h"

namespace gpt {
namespace {

namespace base = baton::base;
namespace fs = std::filesystem;
using ::nlohmann::json;

// The files spell every byte as a visible character: itself if it is one in Latin-1, and otherwise
// the next unused one from U+0100.
const std::array<std::string, 256>& Spellings() {
  static const auto kSpellings = [] {
    std::array<std::string, 256> spellings;
    for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int code = visible ? byte : spare++;
      if (code >= 0x80) spellings[byte] += static_cast<char>(0xC0 | code >> 6);
      spellings[byte] += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
    }
    return spellings;
  }();
  return kSpellings;
}

// The bytes that `token` spells. A token with any other character stands for itself.
std::string Unspell(std::string_view token) {
  static const auto kBytes = [] {
    absl::flat_hash_map<std::string_view, char> bytes;
    for (int byte = 0; byte < 256; ++byte) bytes[Spellings()[byte]] = static_cast<char>(byte);
    return bytes;
  }();
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto found = kBytes.find(rest.substr(0, FirstCharacter(rest).size));
    if (found == kBytes.end()) return std::string(token);
    bytes += found->second;
    rest.remove_prefix(found->first.size());
  }
  return bytes;
}

absl::StatusOr<int32_t> ToId(const json& value, const std::string& token) {
  if (value.is_number_unsigned() && value < std::numeric_limits<int32_t>::max() / 2) {
    return value.get<int32_t>();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the id of ", Quote(token), " cannot be ", Quote(value)));
}

absl::Status CheckKind(const json& tokenizer) {
  const json& model = Field(tokenizer, "model");
  const json& splitter = Field(tokenizer, "pre_tokenizer");
  const auto refuse = [](std::string_view name, const json& value) {
    return absl::UnimplementedError(absl::StrCat(
        name, " is ", Quote(value),
        ", and only GPT-2's byte-level BPE is implemented. Pass tokens in a .bin file instead"));
  };
  if (const json& type = Field(model, "type"); !type.is_null() && type != "BPE") {
    return refuse("model.type", type);
  }
  if (Field(splitter, "type") != "ByteLevel" || Field(splitter, "use_regex") == false) {
    return refuse("pre_tokenizer", splitter);
  }
  if (const json& normalizer = Field(tokenizer, "normalizer"); !normalizer.is_null()) {
    return refuse("normalizer", normalizer);
  }
  for (const char* key :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"}) {
    const json& value = Field(model, key);
    const bool off = value.is_null() || value == "" || value == false || value == 0;
    if (!off) return refuse(absl::StrCat("model.", key), value);
  }
  return absl::OkStatus();
}

class Reader {
 public:
  explicit Reader(fs::path folder) : folder_(std::move(folder)) {}

  absl::StatusOr<Vocabulary> Read() && {
    ABSL_ASSIGN_OR_RETURN(result_.files, ReadTokenizerFiles(folder_));
    if (Has("tokenizer.json")) {
      ABSL_RETURN_IF_ERROR(ReadJson("tokenizer.json", &Reader::TakeTokenizer));
    } else if (Has("vocab.json") && Has("merges.txt")) {
      ABSL_RETURN_IF_ERROR(ReadJson("vocab.json", &Reader::TakeTokens));
      ABSL_RETURN_IF_ERROR(base::Within((folder_ / "merges.txt").string(), TakeMergesText()));
    } else {
      return absl::NotFoundError(
          absl::StrCat(folder_.string(),
                       " has no tokenizer: neither tokenizer.json nor vocab.json with merges.txt"));
    }
    ABSL_RETURN_IF_ERROR(ReadJson("added_tokens.json", &Reader::TakeAddedTokens));
    ABSL_RETURN_IF_ERROR(ReadJson("special_tokens_map.json", &Reader::TakeSettings));
    ABSL_RETURN_IF_ERROR(ReadJson("tokenizer_config.json", &Reader::TakeSettings));
    ABSL_RETURN_IF_ERROR(base::Within(folder_.string(), AddRoles()));
    return std::move(result_);
  }

 private:
  bool Has(const std::string& name) const { return result_.files.contains(name); }

  absl::Status ReadJson(const std::string& name, absl::Status (Reader::*take)(const json&)) {
    if (!Has(name)) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const json contents, ReadJsonObject(folder_ / name));
    return base::Within((folder_ / name).string(), (this->*take)(contents));
  }

  absl::Status TakeTokenizer(const json& tokenizer) {
    ABSL_RETURN_IF_ERROR(CheckKind(tokenizer));
    result_.add_prefix_space = Field(Field(tokenizer, "pre_tokenizer"), "add_prefix_space") == true;
    const json& model = Field(tokenizer, "model");
    ABSL_RETURN_IF_ERROR(TakeTokens(Field(model, "vocab")));
    for (const json& merge : Field(model, "merges")) {
      if (merge.is_string()) {
        ABSL_RETURN_IF_ERROR(AddMerge(merge.get<std::string>()));
      } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
                 merge[1].is_string()) {
        ABSL_RETURN_IF_ERROR(AddMerge(merge[0].get<std::string>(), merge[1].get<std::string>()));
      } else {
        return absl::InvalidArgumentError(absl::StrCat(Quote(merge), " is not a merge"));
      }
    }
    for (const json& token : Field(tokenizer, "added_tokens")) {
      ABSL_RETURN_IF_ERROR(AddToken(token, Field(token, "id")));
    }
    return absl::OkStatus();
  }

  absl::Status TakeTokens(const json& tokens) {
    if (!tokens.is_object() || tokens.empty())
      return absl::InvalidArgumentError("it has no tokens");
    for (const auto& [token, value] : tokens.items()) {
      ABSL_ASSIGN_OR_RETURN(const int32_t id, ToId(value, token));
      ids_[token] = id;
      result_.texts[id] = Unspell(token);
    }
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = ids_.find(Spellings()[byte]);
      result_.byte_ids[byte] = found == ids_.end() ? -1 : found->second;
    }
    return absl::OkStatus();
  }

  absl::Status TakeMergesText() {
    const std::string_view text = absl::StripPrefix(result_.files.at("merges.txt"), "\uFEFF");
    for (const std::string_view line :
         absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
      if (!line.starts_with("#version")) {
        ABSL_RETURN_IF_ERROR(AddMerge(line));
      }
    }
    return absl::OkStatus();
  }

  absl::Status TakeAddedTokens(const json& tokens) {
    for (const auto& [token, id] : tokens.items()) {
      if (result_.added.contains(token)) continue;
      ABSL_RETURN_IF_ERROR(AddToken({{"content", token}, {"normalized", true}}, id));
    }
    return absl::OkStatus();
  }

  absl::Status TakeSettings(const json& settings) {
    for (const auto& [key, token] : Field(settings, "added_tokens_decoder").items()) {
      uint32_t id = 0;
      ABSL_RETURN_IF_ERROR(AddToken(token, absl::SimpleAtoi(key, &id) ? json(id) : json(key)));
    }
    if (const json& prefix = Field(settings, "add_prefix_space"); prefix.is_boolean()) {
      result_.add_prefix_space = prefix.get<bool>();
    }
    settings_.update(settings);
    return absl::OkStatus();
  }

  // Tokens with a role are added tokens too, and get new ids if the vocabulary lacks them.
  absl::Status AddRoles() {
    for (const std::string_view role :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token",
          "mask_token", "additional_special_tokens", "extra_special_tokens"}) {
      const json& value = Field(settings_, role);
      for (const json& entry : value.is_array() ? value : json::array({value})) {
        const json token = entry.is_string() ? json{{"content", entry}} : entry;
        if (!Field(token, "content").is_string() || token["content"] == "") continue;
        const auto text = token["content"].get<std::string>();
        if (!result_.added.contains(text)) {
          const size_t id = ids_.contains(text) ? ids_.at(text) : result_.texts.size();
          ABSL_RETURN_IF_ERROR(AddToken(token, id));
        }
        if (role == "eos_token") result_.end_of_text = result_.added.at(text).id;
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddToken(const json& token, const json& id_value) {
    if (!Field(token, "content").is_string() || token["content"] == "") {
      return absl::InvalidArgumentError(absl::StrCat(Quote(token), " is not an added token"));
    }
    const auto text = token["content"].get<std::string>();
    if (Field(token, "single_word") == true) {
      return absl::UnimplementedError(absl::StrCat(
          Quote(text),
          " is single_word, which is not implemented. Pass tokens in a .bin file instead"));
    }
    ABSL_ASSIGN_OR_RETURN(const int32_t id, ToId(id_value, text));
    result_.added[text] = {.id = id,
                           .strips_left = Field(token, "lstrip") == true,
                           .strips_right = Field(token, "rstrip") == true,
                           .normalized = Field(token, "normalized") == true};
    result_.texts[id] = text;
    return absl::OkStatus();
  }

  absl::Status AddMerge(std::string_view line) {
    const std::vector<std::string> parts = absl::StrSplit(line, ' ');
    if (parts.size() == 2) return AddMerge(parts[0], parts[1]);
    return absl::InvalidArgumentError(absl::StrCat(Quote(line), " is not a merge"));
  }

  absl::Status AddMerge(const std::string& left, const std::string& right) {
    for (const std::string& token : {left, right, left + right}) {
      if (ids_.contains(token)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("a merge needs ", Quote(token), ", which is not in the vocabulary"));
    }
    result_.merges[{ids_.at(left), ids_.at(right)}] = {next_rank_++, ids_.at(left + right)};
    return absl::OkStatus();
  }

  fs::path folder_;
  Vocabulary result_;
  absl::flat_hash_map<std::string, int32_t> ids_;  // By spelling.
  int32_t next_rank_ = 0;
  json settings_ = {{"bos_token", "<|endoftext|>"},
                    {"eos_token", "<|endoftext|>"},
                    {"unk_token", "<|endoftext|>"}};
};

}  // namespace

Vocabulary ByteVocabulary(int64_t size) {
  Vocabulary vocabulary;
  vocabulary.byte_ids.fill(-1);
  json tokens;
  for (int byte = 0; byte < std::min<int64_t>(size, 256); ++byte) {
    vocabulary.byte_ids[byte] = byte;
    vocabulary.texts[byte] = std::string(1, static_cast<char>(byte));
    tokens[Spellings()[byte]] = byte;
  }
  const json settings = {{"tokenizer_class", "GPT2Tokenizer"},
                         {"bos_token", nullptr},
                         {"eos_token", nullptr},
                         {"unk_token", nullptr}};
  vocabulary.files = {{"vocab.json", tokens.dump() + "\n"},
                      {"merges.txt", "#version: 0.2\n"},
                      {"tokenizer_config.json", settings.dump(2) + "\n"}};
  return vocabulary;
}

absl::StatusOr<Files> ReadTokenizerFiles(const fs::path& folder) {
  Files files;
  for (const char* name : kTokenizerFiles) {
    std::error_code absent;
    if (!fs::exists(folder / name, absent)) continue;
    ABSL_ASSIGN_OR_RETURN(files[name], base::ReadFile(folder / name));
  }
  return files;
}

absl::StatusOr<Vocabulary> ReadVocabulary(const fs::path& folder) { return Reader(folder).Read(); }

}  // namespace gpt
