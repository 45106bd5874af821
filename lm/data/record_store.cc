#include "baton/lm/data/record_store.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/lm/data/array_file.h"
#include "baton/lm/data/cache.h"
#include "baton/lm/data/record_encoder.h"

namespace baton::lm::internal {
namespace {

// Raise the version whenever a record would get other ids or another mask.
constexpr std::string_view kProduct = "lm records, version 2";

template <typename T>
std::string_view BytesOf(const T* values, size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

}  // namespace

absl::Status RecordStore::Write(const Sources& sources, const Tokenizer& tokenizer,
                                const std::filesystem::path& folder) {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(folder));
  ABSL_ASSIGN_OR_RETURN(ArrayFile tokens, ArrayFile::Create(folder / "tokens"));
  ABSL_ASSIGN_OR_RETURN(ArrayFile index, ArrayFile::Create(folder / "index"));
  const std::optional<int32_t> end_of_text = tokenizer.end_of_text();
  Totals totals;
  absl::crc32c_t checksum{0};
  std::vector<StoredToken> stored;
  const auto add = [&](const EncodedRecord& record) {
    const auto& [ids, mask] = record.example;
    stored.clear();
    const auto put = [&](int32_t id, bool trained) {
      stored.push_back({static_cast<uint32_t>(id), trained ? 1U : 0U});
      totals.largest_token = std::max<int64_t>(totals.largest_token, id);
    };
    for (size_t i = 0; i < ids.size(); ++i) put(ids[i], mask[i] != 0);
    if (!record.chat && end_of_text && (ids.empty() || ids.back() != *end_of_text)) {
      put(*end_of_text, true);
    }
    ++totals.records;
    totals.chats += record.chat ? 1 : 0;
    totals.tokens += std::ssize(stored);
    const Entry entry = {static_cast<uint64_t>(totals.tokens), record.chat ? 1U : 0U};
    tokens.AddBytes(BytesOf(stored.data(), stored.size()));
    index.Add(entry);
    checksum = absl::ExtendCrc32c(checksum, BytesOf(stored.data(), stored.size()));
    checksum = absl::ExtendCrc32c(checksum, BytesOf(&entry, 1));
    return tokens.status();
  };
  ABSL_RETURN_IF_ERROR(EncodeRecords(sources, tokenizer, /*show_progress=*/true, add));
  totals.checksum = static_cast<uint32_t>(checksum);
  ABSL_RETURN_IF_ERROR(tokens.Commit());
  ABSL_RETURN_IF_ERROR(index.Commit());
  return base::WriteFile(folder / "totals", BytesOf(&totals, 1));
}

absl::StatusOr<RecordStore> RecordStore::Open(const Sources& sources, const Tokenizer& tokenizer) {
  RecordStore store;
  store.key_ = CacheKey(kProduct, sources, tokenizer);
  const auto build = [&](const std::filesystem::path& to) { return Write(sources, tokenizer, to); };
  ABSL_ASSIGN_OR_RETURN(const auto folder, CachedIfPossible(store.key_, build));
  ABSL_ASSIGN_OR_RETURN(store.tokens_, MappedFile::Open(folder / "tokens"));
  ABSL_ASSIGN_OR_RETURN(store.index_, MappedFile::Open(folder / "index"));
  ABSL_ASSIGN_OR_RETURN(const auto totals, MappedFile::Open(folder / "totals"));
  if (totals->bytes().size() == sizeof(Totals)) {
    store.totals_ = totals->as<Totals>()[0];
    if (std::ssize(store.tokens()) == store.totals_.tokens &&
        std::ssize(store.index_->as<Entry>()) == store.totals_.records) {
      return store;
    }
  }
  return absl::DataLossError(absl::StrCat(folder.parent_path().string(), " is damaged. Delete it"));
}

void RecordStore::Release(int64_t record) const {
  tokens_->Release(begin(record) * sizeof(StoredToken));
  index_->Release(record * sizeof(Entry));
}

}  // namespace baton::lm::internal
