// Writes the tokens that the trainer would make of a text, as a `.bin` file.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/units.h"
#include "baton/examples/gpt/corpus.h"
#include "baton/examples/gpt/vocabulary.h"

namespace gpt {
namespace {

namespace base = baton::base;

constexpr char kUsage[] =
    "Tokenizes a text file or a folder of them into little-endian uint16 tokens.\n\n"
    "  tokenize MODEL_FOLDER TEXT TOKENS.bin";

absl::Status Tokenize(const std::vector<std::string>& operands) {
  if (operands.size() != 3 || !IsTokenFile(operands[2])) {
    return base::UsageError("expected MODEL_FOLDER TEXT TOKENS.bin");
  }
  ABSL_ASSIGN_OR_RETURN(const Vocabulary vocabulary, ReadVocabulary(base::CallerPath(operands[0])));
  ABSL_ASSIGN_OR_RETURN(const Corpus corpus,
                        OpenCorpus(base::CallerPath(operands[1]), &vocabulary));
  if (corpus.largest_token > UINT16_MAX) {
    return absl::OutOfRangeError("the tokens do not fit in uint16, so train on the text itself");
  }
  for (const auto& path : corpus.skipped) std::cerr << "Skipping " << path << ": not UTF-8 text\n";
  ABSL_ASSIGN_OR_RETURN(auto out, base::AtomicFile::Create(base::CallerPath(operands[2])));
  constexpr int64_t kBlock = 1 << 20;
  const int64_t size = corpus.tokens.size();
  for (int64_t at = 0; at < size; at += kBlock) {
    ABSL_ASSIGN_OR_RETURN(const auto wide, corpus.tokens.Read(at, std::min(kBlock, size - at)));
    const std::vector<uint16_t> block(wide.begin(), wide.end());
    ABSL_RETURN_IF_ERROR(
        out.Append({reinterpret_cast<const char*>(block.data()), 2 * block.size()}));
  }
  ABSL_RETURN_IF_ERROR(out.Commit());
  std::cerr << "Wrote " << base::FormatCount(size) << " tokens\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) {
  return baton::base::Report("tokenize",
                             gpt::Tokenize(baton::base::ParseCommandLine(argc, argv, gpt::kUsage)));
}
