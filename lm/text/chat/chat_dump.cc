// Answers the tests' requests, one JSON object a line, on standard input and output.
//
// A request with a "source" renders that template with "variables". Any other applies the template
// in "folder" to "messages", with "variables" and "first_trained": it renders if it has a
// "generation_prompt", and encodes if not. An answer has "text", or "ids" and "mask", or "error".
#include <iostream>
#include <map>
#include <string>

#include "absl/status/status_macros.h"
#include "baton/lm/text/chat/chat_template.h"
#include "baton/lm/text/jinja/json.h"
#include "baton/lm/text/jinja/template.h"
#include "baton/lm/text/tokenizer.h"
#include "nlohmann/json.hpp"

namespace baton::lm {
namespace {

namespace jinja = internal::jinja;
using Json = ::nlohmann::ordered_json;

absl::StatusOr<Json> Answer(const Json& request, std::map<std::string, ChatTemplate>& opened) {
  const Json variables = request.value("variables", Json::object());
  if (request.contains("source")) {
    ABSL_ASSIGN_OR_RETURN(const auto program,
                          jinja::Template::Compile(request["source"].get<std::string>()));
    ABSL_ASSIGN_OR_RETURN(const jinja::Value values, jinja::FromJson(variables));
    ABSL_ASSIGN_OR_RETURN(const std::string text, program.Render(values.entries()));
    return Json{{"text", text}};
  }
  const auto folder = request["folder"].get<std::string>();
  if (!opened.contains(folder)) {
    ABSL_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Open(folder));
    ABSL_ASSIGN_OR_RETURN(const ChatTemplate created, ChatTemplate::Create(tokenizer));
    opened.emplace(folder, created);
  }
  const Chat chat = {.messages = request["messages"],
                     .variables = variables,
                     .first_trained = request.value("first_trained", size_t{0})};
  if (request.contains("generation_prompt")) {
    ABSL_ASSIGN_OR_RETURN(const std::string text,
                          opened.at(folder).Render(chat, request["generation_prompt"].get<bool>()));
    return Json{{"text", text}};
  }
  ABSL_ASSIGN_OR_RETURN(const Example example, opened.at(folder).Encode(chat));
  return Json{{"ids", example.ids}, {"mask", example.mask}};
}

}  // namespace
}  // namespace baton::lm

int main() {
  using ::baton::lm::Json;
  std::map<std::string, baton::lm::ChatTemplate> opened;
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<Json> answer = baton::lm::Answer(Json::parse(line), opened);
    std::cout << (answer.ok() ? *answer : Json{{"error", answer.status().ToString()}}) << '\n';
  }
}
