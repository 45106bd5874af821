#include "baton/lm/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/lm/data/corpus.h"
#include "baton/lm/data/record_store.h"
#include "baton/lm/data/row_plan.h"
#include "baton/lm/data/rows.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm {
namespace {

namespace fs = std::filesystem;

using ::baton::base::FormatCount;
using ::baton::lm::internal::RecordStore;
using ::baton::lm::internal::RowPlan;
using ::baton::lm::internal::Sources;

int64_t HeldOut(int64_t count, const DatasetOptions& options) {
  return std::llround(static_cast<double>(count) * options.valid_fraction);
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

// Data that keeps its remainder is for evaluation.
std::string DescribeUse(const DatasetOptions& options, int64_t held) {
  if (options.keep_remainder && held == 0) return "";
  return absl::StrCat(" to train on and ", FormatCount(held), " held out");
}

absl::StatusOr<Dataset> OpenStream(const fs::path& path, const Sources& sources,
                                   const Tokenizer* tokenizer, const DatasetOptions& options) {
  ABSL_ASSIGN_OR_RETURN(internal::Corpus corpus, internal::OpenCorpus(sources, tokenizer));
  const auto tokens = std::make_shared<const internal::Tokens>(std::move(corpus.tokens));
  const int64_t held = HeldOut(tokens->size(), options);
  const int64_t kept = tokens->size() - held;
  Dataset data;
  data.training = internal::StreamRows(tokens, {0, kept, options.context, options.keep_remainder});
  // Less than a row of held-out tokens makes one shorter row.
  data.validation = internal::StreamRows(
      tokens, {kept, held, options.context, options.keep_remainder || held <= options.context});
  if (data.training->size() == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " is too short: it has ", kept, " tokens",
                     held > 0 ? " besides those for validation" : "", ", and ",
                     options.keep_remainder ? "a row needs 2"
                                            : absl::StrCat("--context=", options.context, " needs ",
                                                           options.context + uint64_t{1})));
  }
  data.largest_token = corpus.scan.largest;
  data.fingerprint = corpus.scan.fingerprint;
  data.summary = absl::StrCat("Data: ", FormatCount(kept), " tokens", DescribeUse(options, held),
                              ", from ", internal::Printable(path.string()), "\n");
  return data;
}

std::string DescribeCuts(const RowPlan::Totals& training, const RowPlan::Totals& validation,
                         int64_t chats, int64_t context) {
  const int64_t cut = training.cut_chats + validation.cut_chats;
  if (cut == 0) return "";
  return absl::StrCat(FormatCount(cut), " of ", Counted(chats, "chat"), cut == 1 ? " was" : " were",
                      " cut short at --context=", context, ", and ",
                      FormatCount(training.lost_chats + validation.lost_chats),
                      " lost every reply token. The longest needs --context=",
                      std::max(training.longest_chat, validation.longest_chat), "\n");
}

absl::StatusOr<Dataset> OpenRecords(const fs::path& path, const Sources& sources,
                                    const Tokenizer& tokenizer, const DatasetOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const RecordStore store, RecordStore::Open(sources, tokenizer));
  const RecordStore::Totals& all = store.totals();
  if (all.records == 0) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " is empty: it has no records"));
  }
  const int64_t held = std::min(HeldOut(all.records, options), all.records - 1);
  const int64_t kept = all.records - held;
  ABSL_ASSIGN_OR_RETURN(const RowPlan training,
                        RowPlan::Open(store, {0, kept, options.context, options.pack}));
  ABSL_ASSIGN_OR_RETURN(const RowPlan validation,
                        RowPlan::Open(store, {kept, all.records, options.context, options.pack}));
  const RowPlan::Totals& trained = training.totals();
  if (trained.targets == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " has nothing to train on: ",
        trained.lost_chats == 0
            ? "its records are too short"
            : absl::StrCat("every reply lies past --context=", options.context,
                           ". The longest chat needs --context=", trained.longest_chat)));
  }
  Dataset data;
  data.training = internal::RecordRows(store, training);
  data.validation = internal::RecordRows(store, validation);
  data.records = true;
  data.chats = all.chats > 0;
  data.largest_token = all.largest_token;
  data.fingerprint = absl::StrFormat("%d records of %d tokens with checksum %08x", all.records,
                                     all.tokens, all.checksum);
  const char* noun = all.chats == all.records ? "chat" : all.chats == 0 ? "text" : "record";
  data.summary = absl::StrCat(
      "Data: ", Counted(kept, noun), DescribeUse(options, held), ", from ",
      internal::Printable(path.string()), "\n", options.pack ? "Packed into " : "They make ",
      Counted(trained.rows, "row"), " with ", Counted(trained.inputs, "token"),
      ", of which the loss covers ", FormatCount(trained.targets), "\n",
      DescribeCuts(trained, validation.totals(), all.chats, options.context));
  return data;
}

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const fs::path& path, const Tokenizer* tokenizer,
                                      const DatasetOptions& options) {
  if (options.context <= 0) return absl::InvalidArgumentError("context must be positive");
  if (!(options.valid_fraction >= 0 && options.valid_fraction < 1)) {
    return absl::InvalidArgumentError("valid_fraction must be at least 0 and below 1");
  }
  return base::Catching([&]() -> absl::StatusOr<Dataset> {
    ABSL_ASSIGN_OR_RETURN(const Sources sources, internal::FindSources(path));
    absl::StatusOr<Dataset> data =
        sources.content == internal::Content::kRecords
            ? OpenRecords(path, sources, tokenizer != nullptr ? *tokenizer : Tokenizer::Bytes(),
                          options)
            : OpenStream(path, sources, tokenizer, options);
    if (data.ok()) data->summary += sources.notes;
    return data;
  });
}

bool HoldsTokens(const fs::path& path) {
  const absl::StatusOr<Sources> sources = internal::FindSources(path);
  // For a token file that is missing or damaged, the user should hear that, and not that a
  // tokenizer is lacking.
  if (!sources.ok()) {
    const std::string extension = internal::Extension(path);
    return extension == ".bin" || extension == ".npy" || extension == ".idx";
  }
  return sources->content == internal::Content::kTokens;
}

}  // namespace baton::lm
