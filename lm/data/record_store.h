// The tokens and loss masks of all records. They are made once, kept in the cache, and then
// memory-mapped.
//
//   ABSL_ASSIGN_OR_RETURN(const RecordStore store, RecordStore::Open(sources, tokenizer));
//   for (const StoredToken token : store.tokens().subspan(store.begin(k), store.length(k))) ...
#ifndef BATON_LM_DATA_RECORD_STORE_H_
#define BATON_LM_DATA_RECORD_STORE_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

struct StoredToken {
  uint32_t id : 31;
  uint32_t trained : 1;
};

// The store ends each text record with the end-of-text token, if the tokenizer has one.
class RecordStore {
 public:
  struct Totals {
    int64_t records = 0;
    int64_t chats = 0;
    int64_t tokens = 0;
    int64_t largest_token = 0;
    int64_t checksum = 0;
  };

  static absl::StatusOr<RecordStore> Open(const Sources& sources, const Tokenizer& tokenizer);

  const Totals& totals() const { return totals_; }
  std::span<const StoredToken> tokens() const { return tokens_->as<StoredToken>(); }

  // Where a record's tokens start, how many it has, and whether it is a chat.
  int64_t begin(int64_t record) const { return record == 0 ? 0 : entry(record - 1).end; }
  int64_t length(int64_t record) const { return entry(record).end - begin(record); }
  bool is_chat(int64_t record) const { return entry(record).chat != 0; }

  // Lets the pages of the records before `record` leave this process's memory.
  void Release(int64_t record) const;

  absl::Status CheckIntact() const { return tokens_->CheckIntact(); }

  // The cache key, which holds all that the store depends on.
  const std::string& key() const { return key_; }

 private:
  struct Entry {
    uint64_t end : 63;
    uint64_t chat : 1;
  };

  static absl::Status Write(const Sources& sources, const Tokenizer& tokenizer,
                            const std::filesystem::path& folder);

  Entry entry(int64_t record) const { return index_->as<Entry>()[record]; }

  std::string key_;
  Totals totals_;
  std::shared_ptr<const MappedFile> tokens_;
  std::shared_ptr<const MappedFile> index_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_RECORD_STORE_H_
