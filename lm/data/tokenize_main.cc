// The `tokenize` tool: shows what a trainer makes of records, or writes a text's tokens to a file.

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/base/units.h"
#include "baton/lm/data/array_file.h"
#include "baton/lm/data/corpus.h"
#include "baton/lm/data/file_kind.h"
#include "baton/lm/data/record_encoder.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/hub/hub.h"
#include "baton/lm/text/tokenizer.h"
#include "baton/lm/text/utf8.h"

ABSL_FLAG(bool, json, false,
          "Print each record as a line of JSON, with its ids and its loss mask.");

namespace baton::lm::internal {
namespace {

constexpr char kUsage[] =
    "Shows the tokens of JSON Lines records and which of them are trained on, or writes the "
    "tokens\n"
    "of a text file or a folder of them as little-endian uint16. MODEL is a folder or a Hub "
    "name.\n\n"
    "  tokenize [--json] MODEL RECORDS.jsonl\n"
    "  tokenize MODEL TEXT TOKENS.bin";

void AppendJson(const Example& example, std::string& out) {
  absl::StrAppend(&out, "{\"ids\": [", absl::StrJoin(example.ids, ", "), "], \"mask\": [");
  for (size_t i = 0; i < example.mask.size(); ++i) {
    if (i > 0) out += ", ";
    out += example.mask[i] != 0 ? '1' : '0';
  }
  out += "]}\n";
}

void AppendForPeople(const Tokenizer& tokenizer, const EncodedRecord& record, std::string& out) {
  const auto& [ids, mask] = record.example;
  absl::StrAppend(&out, "--- Line ", record.line, ": ", ids.size(), " tokens, ",
                  std::ranges::count(mask, 1), " trained on, in ⟦ ⟧\n");
  // A token's text can depend on whether it is the first, so each run is cut from the whole.
  const std::string text = tokenizer.Decode(ids);
  size_t shown = 0;
  for (size_t end = 1; end <= ids.size(); ++end) {
    if (end < ids.size() && mask[end] == mask[end - 1]) continue;
    const size_t upto =
        std::clamp(tokenizer.Decode(std::span(ids).first(end)).size(), shown, text.size());
    const std::string run = Printable(text.substr(shown, upto - shown));
    out += mask[end - 1] != 0 ? absl::StrCat("⟦", run, "⟧") : run;
    shown = upto;
  }
  out += '\n';
}

absl::Status PrintRecords(const Tokenizer& tokenizer, const Sources& sources) {
  const bool json = absl::GetFlag(FLAGS_json);
  std::string out;
  const auto flush = [&] {
    absl::Status status = base::WriteAll(STDOUT_FILENO, out, "the output");
    out.clear();
    return status;
  };
  const auto print = [&](const EncodedRecord& record) {
    json ? AppendJson(record.example, out) : AppendForPeople(tokenizer, record, out);
    return out.size() < size_t{1} << 16 ? absl::OkStatus() : flush();
  };
  // A bar would be drawn among the records on a terminal.
  absl::Status status = EncodeRecords(sources, tokenizer, isatty(STDOUT_FILENO) == 0, print);
  status.Update(flush());
  return status;
}

absl::Status WriteTokens(const Tokenizer& tokenizer, const Sources& sources,
                         const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const Corpus corpus, OpenCorpus(sources, &tokenizer));
  if (corpus.scan.largest > UINT16_MAX) {
    return absl::OutOfRangeError("the tokens do not fit in uint16, so train on the text itself");
  }
  ABSL_ASSIGN_OR_RETURN(ArrayFile out, ArrayFile::Create(path));
  constexpr int64_t kBlock = 1 << 18;
  const int64_t size = corpus.tokens.size();
  std::vector<int64_t> block;
  for (int64_t at = 0; at < size && out.status().ok(); at += kBlock) {
    block.resize(std::min(kBlock, size - at));
    ABSL_RETURN_IF_ERROR(corpus.tokens.Read(at, block));
    corpus.tokens.Release(at);
    for (const int64_t id : block) out.Add(static_cast<uint16_t>(id));
  }
  ABSL_RETURN_IF_ERROR(out.Commit());
  std::cerr << "Wrote " << base::FormatCount(size) << " tokens\n";
  return absl::OkStatus();
}

absl::Status Tokenize(const std::vector<std::string>& operands) {
  const bool writes = operands.size() == 3 && Extension(operands[2]) == ".bin";
  if (writes ? absl::GetFlag(FLAGS_json) : operands.size() != 2) {
    return base::UsageError("expected [--json] MODEL RECORDS.jsonl, or MODEL TEXT TOKENS.bin");
  }
  ABSL_ASSIGN_OR_RETURN(const Sources sources, FindSources(base::CallerPath(operands[1])));
  if (writes && sources.content == Content::kRecords) {
    return base::UsageError(absl::StrCat(
        operands[1],
        " holds records, whose bounds and masks a .bin file would lose. Train on it as ",
        "it is, or leave out the .bin file to see its tokens"));
  }
  if (!writes && sources.content != Content::kRecords) {
    return base::UsageError(absl::StrCat(
        operands[1], " is not JSON Lines. To write a text's tokens, name a TOKENS.bin after it"));
  }
  ABSL_ASSIGN_OR_RETURN(const auto folder, FindModel(operands[0], Wanted::kShape));
  ABSL_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Open(folder));
  std::cerr << sources.notes;
  return writes ? WriteTokens(tokenizer, sources, base::CallerPath(operands[2]))
                : PrintRecords(tokenizer, sources);
}

}  // namespace
}  // namespace baton::lm::internal

int main(int argc, char** argv) {
  namespace base = baton::base;
  const auto operands = base::ParseCommandLine(argc, argv, baton::lm::internal::kUsage);
  return base::Report("tokenize",
                      base::Catching([&] { return baton::lm::internal::Tokenize(operands); }));
}
