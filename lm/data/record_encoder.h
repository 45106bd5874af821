// Turns records into token ids and loss masks: one record at a time, or whole files on every core.
//
//   return EncodeRecords(sources, tokenizer, /*show_progress=*/true, Print);
#ifndef BATON_LM_DATA_RECORD_ENCODER_H_
#define BATON_LM_DATA_RECORD_ENCODER_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/text/chat/chat_template.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

struct EncodedRecord {
  Example example;
  bool chat = false;  // Whether the record is a chat, rather than a text.
  int64_t line = 0;
};

// Safe to use from many threads.
class RecordEncoder {
 public:
  explicit RecordEncoder(Tokenizer tokenizer)
      : tokenizer_(std::move(tokenizer)), template_(ChatTemplate::Create(tokenizer_)) {}

  absl::StatusOr<EncodedRecord> Encode(std::string_view json) const;

 private:
  Tokenizer tokenizer_;
  absl::StatusOr<ChatTemplate> template_;  // Its error matters only once there is a chat.
};

// Encodes each record of `sources` and gives it to `sink`, in order and on the calling thread.
// Memory does not grow with the files. Stops at the first bad record, whose file and line the error
// names, or at the first error of `sink`.
absl::Status EncodeRecords(const Sources& sources, const Tokenizer& tokenizer, bool show_progress,
                           absl::FunctionRef<absl::Status(const EncodedRecord&)> sink);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_RECORD_ENCODER_H_
