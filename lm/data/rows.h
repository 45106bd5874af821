// The two kinds of `Rows`: cuts of one stream of tokens, and planned pieces of records.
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
  // The range of tokens.
  int64_t begin = 0;
  int64_t size = 0;
  int64_t context = 0;
  bool keep_remainder = false;
};

// Row k is the inputs from the range's token `k * context`, and the targets from one token later.
std::shared_ptr<const Rows> StreamRows(std::shared_ptr<const Tokens> tokens,
                                       const StreamRowsOptions& options);

std::shared_ptr<const Rows> RecordRows(RecordStore store, RowPlan plan);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_ROWS_H_
