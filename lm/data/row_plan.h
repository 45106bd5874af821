// Which tokens of which records make each row, planned once into the cache and then mapped.
//
//   ABSL_ASSIGN_OR_RETURN(const RowPlan plan, RowPlan::Open(store, {.end = 1000, .context = 512}));
//   for (const Piece& piece : plan.row(0)) ...
#ifndef BATON_LM_DATA_ROW_PLAN_H_
#define BATON_LM_DATA_ROW_PLAN_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/record_store.h"

namespace baton::lm::internal {

// One document of a row: `inputs` of the store's tokens from `first` on. Its targets start one
// later.
struct Piece {
  int64_t first = 0;
  int64_t inputs = 0;
};

struct RowPlanOptions {
  // The range of records.
  int64_t begin = 0;
  int64_t end = 0;
  int64_t context = 0;
  bool pack = false;
};

// A chat is one piece, cut to the context, and a text is as many as it needs. Without packing, each
// piece is a row. With it, pieces that have nothing to train on are left out.
class RowPlan {
 public:
  struct Totals {
    int64_t rows = 0;
    int64_t pieces = 0;
    int64_t inputs = 0;
    int64_t targets = 0;     // Those that the loss covers.
    int64_t cut_chats = 0;   // Longer than the context.
    int64_t lost_chats = 0;  // Those of the cut chats that have no target left.
    int64_t longest_chat = 0;
  };

  static absl::StatusOr<RowPlan> Open(const RecordStore& store, const RowPlanOptions& options);

  const Totals& totals() const { return totals_; }
  std::span<const Piece> row(int64_t index) const;

 private:
  Totals totals_;
  std::shared_ptr<const MappedFile> pieces_;
  std::shared_ptr<const MappedFile> ends_;  // For each row, the pieces in it and before it.
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_ROW_PLAN_H_
