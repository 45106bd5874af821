// The tokens of a text file, a folder of them or a `.bin` file, mapped rather than loaded, so that
// a corpus may be larger than memory.
//
//   ABSL_ASSIGN_OR_RETURN(const Corpus corpus, OpenCorpus("books/", &vocabulary));
//   ABSL_ASSIGN_OR_RETURN(std::vector<int64_t> start, corpus.tokens.Read(0, 10));
#ifndef BATON_EXAMPLES_GPT_CORPUS_H_
#define BATON_EXAMPLES_GPT_CORPUS_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/examples/gpt/mapped_file.h"
#include "baton/examples/gpt/vocabulary.h"

namespace gpt {

// A cheap view of little-endian tokens of `width` bytes each.
struct Tokens {
  int64_t size() const { return std::ssize(bytes) / width; }

  // The range must lie within the tokens.
  Tokens Slice(int64_t begin, int64_t count) const;
  absl::StatusOr<std::vector<int64_t>> Read(int64_t begin, int64_t count) const;

  std::shared_ptr<const MappedFile> file;
  std::string_view bytes;
  int width = 1;
};

struct Corpus {
  Tokens tokens;  // Never empty.
  int64_t largest_token = 0;
  std::string fingerprint;                     // Depends on the tokens, and not on where they are.
  std::vector<std::filesystem::path> skipped;  // Files of a folder that are not text.
};

// Whether `path` is a file of uint16 tokens, going by its name.
bool IsTokenFile(const std::filesystem::path& path);

// Text is tokenized with `vocabulary`, or as bytes if that is null. A folder's files are joined in
// the order of their paths, with the end-of-text token between them if there is one, and without
// hidden files and folders. Tokenized text is kept in the user's cache folder: of all the processes
// that want it, one does the work.
absl::StatusOr<Corpus> OpenCorpus(const std::filesystem::path& path, const Vocabulary* vocabulary);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_CORPUS_H_
