// The two implementations of `Rows`: slices of one stream of tokens, and records laid out by a
// `RowPlan`. Programs get them from `Dataset::Open`.
//
//   const auto rows = StreamRows(tokens, {.size = tokens->size(), .context = 128});
#ifndef BATON_LM_DATA_ROWS_H_
#define BATON_LM_DATA_ROWS_H_

#include <cstdint>
#include <memory>

#include "baton/lm/data/dataset.h"
#include "baton/lm/data/record_store.h"
#include "baton/lm/data/row_plan.h"
#include "baton/lm/data/tokens.h"

namespace baton::lm::internal {

struct StreamRowsOptions {
  // The rows are cut from the `size` tokens that start at `begin`.
  int64_t begin = 0;
  int64_t size = 0;
  int64_t context = 0;
  // Whether the tokens after the last whole row make one shorter row.
  bool keep_remainder = false;
};

// Cuts a range of `tokens` into rows. Row k's inputs start at token `k * context` of the range, and
// its targets start one token later. The range must lie within `tokens`, and `context` must be
// positive.
std::shared_ptr<const Rows> StreamRows(std::shared_ptr<const Tokens> tokens,
                                       const StreamRowsOptions& options);

// Returns the rows that `plan` lays out. `plan` must have been made from `store`.
std::shared_ptr<const Rows> RecordRows(RecordStore store, RowPlan plan);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_ROWS_H_
