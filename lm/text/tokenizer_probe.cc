// Answers tokenizer_test.py. Each line of input is a JSON object with a tokenizer's "folder" and
// "texts" in hexadecimal. Each line of output has all that the tokenizer makes of them, or an
// error.

#include <cstdint>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "baton/lm/text/parallel_encoding.h"
#include "baton/lm/text/tokenizer.h"
#include "baton/lm/text/tokenizer_reader.h"
#include "nlohmann/json.hpp"

namespace baton::lm {
namespace {

using ::nlohmann::json;

struct Collector {
  absl::Status operator()(std::span<const int32_t> part, size_t bytes_done) {
    ids.insert(ids.end(), part.begin(), part.end());
    ends.push_back(bytes_done);
    return absl::OkStatus();
  }

  std::vector<int32_t> ids;
  std::vector<size_t> ends;
};

absl::StatusOr<json> Describe(const Tokenizer& tokenizer, const internal::Encoder& encoder,
                              const std::string& text, size_t part_size) {
  ABSL_ASSIGN_OR_RETURN(const Encoding full, tokenizer.Encode(text, {.offsets = true}));
  ABSL_ASSIGN_OR_RETURN(const Encoding bare, tokenizer.Encode(text, {.add_special_tokens = false}));
  Collector whole, parts;
  ABSL_RETURN_IF_ERROR(tokenizer.EncodeLong(text, 3, whole));
  ABSL_RETURN_IF_ERROR(internal::EncodeInParts(encoder, text, part_size, 1, parts));
  const std::string plain = tokenizer.Decode(full.ids, {.skip_special_tokens = true});
  return json{{"ids", full.ids},
              {"offsets", full.offsets},
              {"bare_ids", bare.ids},
              {"long_ids", whole.ids},
              {"long_ends", whole.ends},
              {"cut_ids", parts.ids},
              {"cut_ends", parts.ends},
              {"decoded", absl::BytesToHexString(tokenizer.Decode(full.ids))},
              {"decoded_plain", absl::BytesToHexString(plain)}};
}

absl::StatusOr<json> Answer(const json& request) {
  const auto folder = request.at("folder").get<std::string>();
  ABSL_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Open(folder));
  ABSL_ASSIGN_OR_RETURN(const auto parts, internal::ReadTokenizer(tokenizer.files(), folder));
  json answer = {{"size", tokenizer.size()},
                 {"end_of_text", tokenizer.end_of_text().value_or(-1)},
                 {"special_tokens", tokenizer.special_tokens()},
                 {"texts", json::array()}};
  for (const json& hexadecimal : request.at("texts")) {
    std::string text;
    if (!absl::HexStringToBytes(hexadecimal.get<std::string>(), &text)) {
      return absl::InvalidArgumentError("a text is not hexadecimal");
    }
    ABSL_ASSIGN_OR_RETURN(answer["texts"].emplace_back(),
                          Describe(tokenizer, *parts.encoder, text, request.at("part_size")));
  }
  return answer;
}

}  // namespace
}  // namespace baton::lm

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const auto answer = baton::lm::Answer(nlohmann::json::parse(line));
    std::cout << (answer.ok() ? *answer : nlohmann::json{{"error", answer.status().ToString()}})
              << '\n'
              << std::flush;
  }
}
