// Decides which tokens of which records make each row. The plan is made once, kept in the cache,
// and then memory-mapped.
//
//   ABSL_ASSIGN_OR_RETURN(const RowPlan plan, RowPlan::Open(store, {.end = 1000, .context = 512}));
//   for (const RowPiece& piece : plan.row(0)) ...
//
// Records are first cut into pieces of at most `context` inputs. A chat is one piece, truncated if
// it is longer, and a text is as many pieces as it needs. Without packing, each piece is a row.
//
// Packing puts several pieces in a row, so that little of a batch is padding. Pieces with nothing
// to train on are left out. The rest are taken in windows of 8,192, which bounds the memory and
// keeps the rows roughly in the data's order. Each window is packed by best-fit decreasing: from
// the longest piece to the shortest, each goes into the fullest row that has room for it, or else
// starts a row. No piece is split. In a batch, "positions" starts again at 0 with each piece, which
// is how attention keeps the pieces of a row apart.
#ifndef BATON_LM_DATA_ROW_PLAN_H_
#define BATON_LM_DATA_ROW_PLAN_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/record_store.h"

namespace baton::lm::internal {

// One document of a row. Its inputs are the `inputs` tokens of the store that start at index
// `first`, and its targets start one token later.
struct RowPiece {
  int64_t first = 0;
  int64_t inputs = 0;
};

struct RowPlanOptions {
  // The plan covers the records [begin, end).
  int64_t begin = 0;
  int64_t end = 0;
  int64_t context = 0;
  bool pack = false;
};

class RowPlan {
 public:
  struct Totals {
    int64_t rows = 0;
    int64_t pieces = 0;
    int64_t inputs = 0;
    int64_t targets = 0;     // The targets that the loss covers.
    int64_t cut_chats = 0;   // The chats that are longer than the context.
    int64_t lost_chats = 0;  // The cut chats that have no target left.
    int64_t longest_chat = 0;
  };

  static absl::StatusOr<RowPlan> Open(const RecordStore& store, const RowPlanOptions& options);

  const Totals& totals() const { return totals_; }
  std::span<const RowPiece> row(int64_t index) const;

 private:
  Totals totals_;
  std::shared_ptr<const MappedFile> pieces_;
  // For each row, the index in `pieces_` just past its last piece.
  std::shared_ptr<const MappedFile> ends_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_ROW_PLAN_H_
