// A libFuzzer entry that compiles its input as a template, and renders a small chat with it.
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "baton/lm/text/jinja/json.h"
#include "baton/lm/text/jinja/template.h"
#include "nlohmann/json.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace jinja = ::baton::lm::internal::jinja;
  static const jinja::Value kVariables = *jinja::FromJson(nlohmann::ordered_json::parse(R"({
    "messages": [{"role": "user", "content": " Héllo\n😀 "},
                 {"role": "assistant", "content": "<think>a</think>b", "tool_calls": [
                   {"function": {"name": "f", "arguments": {"x": [1, 2.5, null, true]}}}]}],
    "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>", "tools": null,
    "s": "a ß\tΣ", "xs": [3, -9223372036854775808, 2], "d": {"a": {}, "b": ""}
  })"));
  const auto program =
      jinja::Template::Compile(std::string_view(reinterpret_cast<const char*>(data), size));
  if (program.ok()) program->Render(kVariables.entries(), /*max_steps=*/20'000).IgnoreError();
  return 0;
}
