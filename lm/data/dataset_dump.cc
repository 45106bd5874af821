// Prints a dataset and its batches as JSON, for the tests. Each line of the input is a request, so
// that one process serves them all:
//
//   {"path": "a.jsonl", "model": "gpt2/", "context": 8, "pack": true, "samples": [[0, 4]]}

#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "baton/lm/data/dataset.h"
#include "nlohmann/json.hpp"

namespace baton::lm {
namespace {

using ::nlohmann::json;

// By default, one batch of all the rows.
json Dump(const Rows& rows, const json& request) {
  RowOrder order;
  if (request.contains("seed")) order.shuffle_seed = request["seed"].get<uint64_t>();
  json result = {{"size", rows.size()}, {"batches", json::array()}};
  if (rows.size() == 0) return result;
  for (const json& range : request.value("samples", json::array({{0, rows.size()}}))) {
    json batch = {{"count", rows.CountInputTokens(order, range[0], range[1])}};
    for (const auto& [name, tensor] : rows.Batches(order)(1, range[0], range[1])) {
      for (int64_t i = 0; i < tensor.size(0); ++i) {
        const int64_t* row = tensor.data_ptr<int64_t>() + i * tensor.size(1);
        batch[name].push_back(std::vector(row, row + tensor.size(1)));
      }
    }
    result["batches"].push_back(batch);
  }
  return result;
}

absl::StatusOr<json> Answer(const json& request) {
  std::optional<Tokenizer> tokenizer;
  if (request.contains("model")) {
    ABSL_ASSIGN_OR_RETURN(tokenizer, Tokenizer::Open(request["model"].get<std::string>()));
  }
  const std::string path = request["path"];
  ABSL_ASSIGN_OR_RETURN(const Dataset data,
                        Dataset::Open(path, tokenizer ? &*tokenizer : nullptr,
                                      {.context = request["context"],
                                       .pack = request.value("pack", false),
                                       .valid_fraction = request.value("valid_fraction", 0.0),
                                       .keep_remainder = request.value("keep_remainder", false)}));
  return json{{"training", Dump(*data.training, request)},
              {"validation", Dump(*data.validation, request)},
              {"records", data.records},
              {"chats", data.chats},
              {"largest_token", data.largest_token},
              {"fingerprint", data.fingerprint},
              {"summary", data.summary},
              {"holds_tokens", HoldsTokens(path)}};
}

}  // namespace
}  // namespace baton::lm

int main() {
  using ::nlohmann::json;
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<json> answer = baton::lm::Answer(json::parse(line));
    const json reply = answer.ok() ? *answer : json{{"error", answer.status().message()}};
    std::cout << reply.dump(-1, ' ', true, json::error_handler_t::replace) << '\n' << std::flush;
  }
}
