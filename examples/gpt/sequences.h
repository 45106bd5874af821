// Tokens cut into the sequences that a language model trains on.
//
//   return job.Run(Sequences(corpus.tokens, /*context=*/128, /*shuffle_seed=*/7));
#ifndef BATON_EXAMPLES_GPT_SEQUENCES_H_
#define BATON_EXAMPLES_GPT_SEQUENCES_H_

#include <cstdint>
#include <optional>

#include "baton/examples/gpt/corpus.h"
#include "baton/loop/job/data.h"

namespace gpt {

// Sequence k is the inputs from token `k * context`, and the targets from one token later.
int64_t CountSequences(const Tokens& tokens, int64_t context);

// The sequences as "input" and "target", pass after pass: in order, or with a seed in a new order
// on every pass. There must be at least one.
baton::loop::Batches Sequences(Tokens tokens, int64_t context,
                               std::optional<uint64_t> shuffle_seed);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_SEQUENCES_H_
