// A tokenizer.json says all there is to say about its ids, and the settings beside it only give
// tokens their roles. GPT-2's kind is older than that file, so there the settings may also add
// tokens and a prefix space, as they do in `transformers`.
#include "baton/lm/text/tokenizer_reader.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/lm/text/byte_spelling.h"
#include "baton/lm/text/component_json.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/steps_json.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;
using ::nlohmann::json;

constexpr char kEndOfText[] = "<|endoftext|>";

absl::StatusOr<int32_t> ToId(const json& value, const std::string& token) {
  if (const absl::StatusOr<int32_t> id = ToIndex(value, ""); id.ok()) return id;
  return CannotBe(absl::StrCat("the id of ", Quote(token)), value);
}

absl::Status CheckModel(const json& model) {
  if (const json& type = Field(model, "type"); !type.is_null() && type != "BPE") {
    return Unsupported("model.type", type);
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json& value = Field(model, key);
    const bool off = value.is_null() || value == "" || value == false || value == 0;
    if (!off) return Unsupported(absl::StrCat("model.", key), value);
  }
  return absl::OkStatus();
}

class Reader {
 public:
  Reader(std::map<std::string, std::string> files, fs::path folder) : folder_(std::move(folder)) {
    result_.files = std::move(files);
  }

  absl::StatusOr<TokenizerParts> Read() && {
    if (Has("tokenizer.json")) {
      ABSL_RETURN_IF_ERROR(ReadJson("tokenizer.json", &Reader::TakeTokenizer));
    } else if (Has("vocab.json") && Has("merges.txt")) {
      ABSL_RETURN_IF_ERROR(ReadJson("vocab.json", &Reader::TakeVocabJson));
      ABSL_RETURN_IF_ERROR(base::Within((folder_ / "merges.txt").string(), TakeMergesText()));
    } else {
      return absl::NotFoundError(
          absl::StrCat(folder_.string(),
                       " has no tokenizer: neither tokenizer.json nor vocab.json with merges.txt"));
    }
    if (gpt2_kind_) {
      ABSL_RETURN_IF_ERROR(ReadJson("added_tokens.json", &Reader::TakeAddedTokens));
    }
    ABSL_RETURN_IF_ERROR(ReadJson("special_tokens_map.json", &Reader::TakeSettings));
    ABSL_RETURN_IF_ERROR(ReadJson("tokenizer_config.json", &Reader::TakeSettings));
    ABSL_RETURN_IF_ERROR(base::Within(folder_.string(), Finish()));
    return std::move(result_);
  }

 private:
  bool Has(const std::string& name) const { return result_.files.contains(name); }

  absl::Status ReadJson(const std::string& name, absl::Status (Reader::*take)(const json&)) {
    if (!Has(name)) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const json contents,
                          ParseJsonObject(result_.files.at(name), folder_ / name));
    return base::Within((folder_ / name).string(), (this->*take)(contents));
  }

  absl::Status TakeTokenizer(const json& tokenizer) {
    const json& model = Field(tokenizer, "model");
    const json& normalizer = Field(tokenizer, "normalizer");
    const json& splitter = Field(tokenizer, "pre_tokenizer");
    ABSL_RETURN_IF_ERROR(CheckModel(model));
    ABSL_RETURN_IF_ERROR(ReadNormalizer(normalizer, rules_.steps));
    rules_.normalizer_steps = rules_.steps.size();
    ABSL_ASSIGN_OR_RETURN(const bool byte_level, ReadPreTokenizer(splitter, rules_.steps));
    gpt2_kind_ = normalizer.is_null() && Field(splitter, "type") == "ByteLevel" &&
                 Field(splitter, "use_regex") != false && Field(model, "ignore_merges") != true;
    ABSL_RETURN_IF_ERROR(TakeModel(model, byte_level));
    add_prefix_space_ = Field(splitter, "add_prefix_space") == true;
    next_added_id_ = static_cast<int32_t>(rules_.bpe.vocabulary().size());
    for (const json& token : Field(tokenizer, "added_tokens")) {
      ABSL_RETURN_IF_ERROR(AddToken(token, Field(token, "id")));
    }
    ABSL_RETURN_IF_ERROR(ForEachComponent(Field(tokenizer, "post_processor"), "post_processor",
                                          "processors",
                                          [&](const json& part) { return TakeProcessor(part); }));
    const json& decoder = Field(tokenizer, "decoder");
    if (byte_level && decoder.is_null()) return UseByteLevelDecoder();
    ABSL_ASSIGN_OR_RETURN(result_.decoder, Decoder::Create(decoder));
    return absl::OkStatus();
  }

  absl::Status UseByteLevelDecoder() {
    ABSL_ASSIGN_OR_RETURN(result_.decoder, Decoder::Create({{"type", "ByteLevel"}}));
    return absl::OkStatus();
  }

  absl::Status TakeModel(const json& model, bool byte_level) {
    BpeOptions options{.byte_level = byte_level};
    ABSL_ASSIGN_OR_RETURN(options.ignore_merges, BoolField(model, "ignore_merges", false));
    ABSL_ASSIGN_OR_RETURN(options.byte_fallback, BoolField(model, "byte_fallback", false));
    ABSL_ASSIGN_OR_RETURN(options.fuse_unknown, BoolField(model, "fuse_unk", false));
    if (!Field(model, "unk_token").is_null()) {
      ABSL_ASSIGN_OR_RETURN(options.unknown, StringField(model, "unk_token"));
    }
    // Other kinds, such as SmolLM2's, lack some bytes, and their models were trained without them.
    options.refuse_missing = gpt2_kind_ && !options.unknown.has_value();
    ABSL_RETURN_IF_ERROR(TakeTokens(Field(model, "vocab"), std::move(options)));
    // Old files do not name the model's type, and only BPE has merges.
    if (!Field(model, "merges").is_array() && !byte_level) {
      return Unsupported("model.merges", Field(model, "merges"));
    }
    for (const json& merge : Field(model, "merges")) {
      if (merge.is_string()) {
        ABSL_RETURN_IF_ERROR(AddMerge(merge.get<std::string>()));
      } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
                 merge[1].is_string()) {
        ABSL_RETURN_IF_ERROR(
            rules_.bpe.AddMerge(merge[0].get<std::string>(), merge[1].get<std::string>()));
      } else {
        return absl::InvalidArgumentError(absl::StrCat(Quote(merge), " is not a merge"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status TakeTokens(const json& tokens, BpeOptions options) {
    if (!tokens.is_object() || tokens.empty()) {
      return absl::InvalidArgumentError("it has no tokens");
    }
    Vocabulary vocabulary;
    vocabulary.reserve(tokens.size());
    result_.tokens.reserve(tokens.size());
    for (const auto& [token, value] : tokens.get_ref<const json::object_t&>()) {
      ABSL_ASSIGN_OR_RETURN(const int32_t id, ToId(value, token));
      vocabulary[token] = id;
      result_.tokens[id] = {.spelling = token};
    }
    rules_.bpe = Bpe(std::move(vocabulary), std::move(options));
    return absl::OkStatus();
  }

  absl::Status TakeVocabJson(const json& tokens) {
    gpt2_kind_ = true;
    ABSL_RETURN_IF_ERROR(UseByteLevelDecoder());
    return TakeTokens(tokens, {.byte_level = true, .refuse_missing = true});
  }

  absl::Status TakeMergesText() {
    const std::string_view text = absl::StripPrefix(result_.files.at("merges.txt"), "\uFEFF");
    for (const std::string_view line :
         absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
      ABSL_RETURN_IF_ERROR(AddMerge(line));
    }
    return absl::OkStatus();
  }

  absl::Status AddMerge(std::string_view line) {
    if (line.starts_with("#version")) return absl::OkStatus();
    const std::vector<std::string> parts = absl::StrSplit(line, ' ');
    if (parts.size() == 2) return rules_.bpe.AddMerge(parts[0], parts[1]);
    return absl::InvalidArgumentError(absl::StrCat(Quote(line), " is not a merge"));
  }

  absl::Status TakeProcessor(const json& processor) {
    const json& type = Field(processor, "type");
    if (type == "ByteLevel") return absl::OkStatus();  // It only trims offsets.
    if (std::exchange(has_template_, true)) return Unsupported("a second template", type);
    if (type == "TemplateProcessing") return TakeTemplate(processor);
    if (type != "RobertaProcessing" && type != "BertProcessing") return Unsupported("type", type);
    for (const auto& [key, ids] : {std::pair("cls", &result_.before), {"sep", &result_.after}}) {
      const json& token = Field(processor, key);
      if (!token.is_array() || token.size() != 2) return CannotBe(key, token);
      ABSL_ASSIGN_OR_RETURN(ids->emplace_back(), ToIndex(token[1], key));
    }
    return absl::OkStatus();
  }

  absl::Status TakeTemplate(const json& processor) {
    const json& single = Field(processor, "single");
    int texts = 0;
    for (const json& item : single) {
      if (Field(Field(item, "Sequence"), "id") == "A") {
        ++texts;
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const std::string name, StringField(Field(item, "SpecialToken"), "id"));
      const json& ids = Field(Field(Field(processor, "special_tokens"), name), "ids");
      if (!ids.is_array()) return CannotBe(absl::StrCat("the ids of ", Quote(name)), ids);
      std::vector<int32_t>& side = texts == 0 ? result_.before : result_.after;
      for (const json& id : ids) {
        ABSL_ASSIGN_OR_RETURN(side.emplace_back(), ToId(id, name));
      }
    }
    return texts == 1 ? absl::OkStatus() : Unsupported("single", single);
  }

  absl::Status TakeAddedTokens(const json& tokens) {
    for (const auto& [token, id] : tokens.items()) {
      if (rules_.added.contains(token)) continue;
      ABSL_RETURN_IF_ERROR(AddToken({{"content", token}, {"normalized", true}}, id));
    }
    return absl::OkStatus();
  }

  absl::Status TakeSettings(const json& settings) {
    settings_.update(settings);
    if (!gpt2_kind_) return absl::OkStatus();
    for (const auto& [key, token] : Field(settings, "added_tokens_decoder").items()) {
      uint32_t id = 0;
      ABSL_RETURN_IF_ERROR(AddToken(token, absl::SimpleAtoi(key, &id) ? json(id) : json(key)));
    }
    if (const json& prefix = Field(settings, "add_prefix_space"); prefix.is_boolean()) {
      add_prefix_space_ = prefix.get<bool>();
    }
    return absl::OkStatus();
  }

  std::optional<int32_t> FindId(const std::string& text) const {
    if (const auto added = rules_.added.find(text); added != rules_.added.end()) {
      return added->second.id;
    }
    const auto found = rules_.bpe.vocabulary().find(text);
    return found == rules_.bpe.vocabulary().end() ? std::nullopt : std::optional(found->second);
  }

  absl::Status AddToken(const json& token, const json& id_value) {
    if (!Field(token, "content").is_string() || token["content"] == "") {
      return absl::InvalidArgumentError(absl::StrCat(Quote(token), " is not an added token"));
    }
    const auto text = token["content"].get<std::string>();
    ABSL_ASSIGN_OR_RETURN(int32_t id, ToId(id_value, text));
    if (!gpt2_kind_) {
      // `tokenizers` numbers new tokens in order, whatever ids the file gives them.
      const std::optional<int32_t> known = FindId(text);
      id = known.has_value() ? *known : next_added_id_++;
    }
    rules_.added[text] = {.id = id,
                          .strips_left = Field(token, "lstrip") == true,
                          .strips_right = Field(token, "rstrip") == true,
                          .shares_space = !gpt2_kind_,
                          .single_word = Field(token, "single_word") == true,
                          .normalized = Field(token, "normalized") == true,
                          .special = Field(token, "special") == true};
    // An added token decodes to its own text.
    result_.tokens[id] = {.spelling = text, .added = true, .special = rules_.added[text].special};
    return absl::OkStatus();
  }

  // `transformers`' GPT-2 class gives three roles to "<|endoftext|>", even if it must add it.
  absl::Status AddDefaultRoles() {
    const json& name = Field(settings_, "tokenizer_class");
    const std::string family = name.is_string() ? name.get<std::string>() : "GPT2";
    if (family.starts_with("Qwen") && !Has("tokenizer.json")) {
      return absl::UnimplementedError(absl::StrCat(
          "tokenizer_class is ", Quote(name),
          ", which vocab.json and merges.txt do not describe. Add its tokenizer.json"));
    }
    if (!(gpt2_kind_ && family.starts_with("GPT2")) && !FindId(kEndOfText).has_value()) {
      return absl::OkStatus();
    }
    settings_.emplace("eos_token", kEndOfText);
    if (gpt2_kind_) {
      settings_.emplace("bos_token", kEndOfText);
      settings_.emplace("unk_token", kEndOfText);
    }
    return absl::OkStatus();
  }

  absl::Status AddRoles() {
    for (const std::string role :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token",
          "mask_token", "additional_special_tokens", "extra_special_tokens"}) {
      const json& value = Field(settings_, role);
      for (const json& entry : value.is_array() ? value : json::array({value})) {
        const json token = entry.is_string() ? json{{"content", entry}} : entry;
        if (!Field(token, "content").is_string() || token["content"] == "") continue;
        const auto text = token["content"].get<std::string>();
        if (gpt2_kind_ && !rules_.added.contains(text)) {
          const size_t id = FindId(text).value_or(result_.tokens.size());
          ABSL_RETURN_IF_ERROR(AddToken(token, id));
          result_.tokens[static_cast<int32_t>(id)].special = true;
        }
        if (role.ends_with("_token")) result_.roles[role] = text;
        if (role == "eos_token") result_.end_of_text = FindId(text);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    ABSL_RETURN_IF_ERROR(AddDefaultRoles());
    ABSL_RETURN_IF_ERROR(AddRoles());
    if (gpt2_kind_) {
      rules_.steps.clear();
      const json splitter = {{"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space_}};
      ABSL_RETURN_IF_ERROR(ReadPreTokenizer(splitter, rules_.steps).status());
    }
    for (auto& [id, token] : result_.tokens) {
      if (token.added && result_.decoder.byte_level()) token.spelling = Spell(token.spelling);
      result_.size = std::max<int64_t>(result_.size, id + 1);
    }
    for (const auto* ids : {&result_.before, &result_.after}) {
      for (const int32_t id : *ids) result_.size = std::max<int64_t>(result_.size, id + 1);
    }
    ABSL_ASSIGN_OR_RETURN(result_.encoder, Encoder::Create(std::move(rules_)));
    return absl::OkStatus();
  }

  fs::path folder_;
  TokenizerParts result_;
  EncoderRules rules_;
  json settings_ = json::object();
  bool gpt2_kind_ = false;
  bool add_prefix_space_ = false;
  bool has_template_ = false;
  int32_t next_added_id_ = 0;
};

}  // namespace

absl::StatusOr<TokenizerParts> ReadTokenizer(std::map<std::string, std::string> files,
                                             const fs::path& folder) {
  return Reader(std::move(files), folder).Read();
}

}  // namespace baton::lm::internal
