// Fuzzes the reading of records, from telling a file's kind to the messages of each chat.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "baton/lm/data/decompressor.h"
#include "baton/lm/data/file_kind.h"
#include "baton/lm/data/record.h"
#include "baton/lm/data/record_reader.h"

namespace baton::lm::internal {
namespace {

void Parse(std::string_view json) {
  const auto record = ParseRecord(json);
  if (!record.ok()) return;
  if (!record->chat && !record->text) std::abort();
  if (!record->chat) return;
  if (record->chat->first_trained >= record->chat->messages.size()) std::abort();
  for (const auto& message : record->chat->messages) {
    if (!message.at("role").is_string()) std::abort();
  }
}

void Fuzz(std::string_view bytes) {
  if (IsCompressed(bytes)) return;  // That has its own target.
  Identify("data", bytes).IgnoreError();
  RecordReader reader(bytes);
  for (auto raw = reader.Next(); raw.ok() && raw->has_value(); raw = reader.Next()) {
    Parse((*raw)->json);
  }
  // Within a sound chat, a few bytes reach the code for messages.
  constexpr std::string_view kReply = R"({"role":"assistant","content":"a")";
  Parse(absl::StrCat(R"({"messages":[)", bytes, ",", kReply, "}]}"));
  Parse(absl::StrCat(R"({"messages":[)", kReply, ",", bytes, "}]}"));
  Parse(absl::StrCat(R"({"prompt":"a","completion":"b",)", bytes, "}"));
  Parse(absl::StrCat(R"({"instruction":"a","output":"b",)", bytes, "}"));
}

}  // namespace
}  // namespace baton::lm::internal

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baton::lm::internal::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
