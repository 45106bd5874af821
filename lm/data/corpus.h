// Opens texts or token files as one stream of tokens, which is memory-mapped rather than loaded.
//
//   ABSL_ASSIGN_OR_RETURN(const Corpus corpus, OpenCorpus(sources, &tokenizer));
#ifndef BATON_LM_DATA_CORPUS_H_
#define BATON_LM_DATA_CORPUS_H_

#include "absl/status/statusor.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/data/tokens.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

struct Corpus {
  Tokens tokens;
  TokenScan scan;
};

// `sources` must hold text or tokens, not records. Text is tokenized into the cache, or read as
// bytes if `tokenizer` is null. The end-of-text token, if there is one, separates the texts.
absl::StatusOr<Corpus> OpenCorpus(const Sources& sources, const Tokenizer* tokenizer);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_CORPUS_H_
