#include "baton/lm/data/row_plan.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/lm/data/array_file.h"
#include "baton/lm/data/cache.h"
#include "baton/loop/late_progress.h"

namespace baton::lm::internal {
namespace {

// How many consecutive pieces are packed together. Changing it changes the rows of saved runs.
constexpr size_t kWindow = 8192;

// Packs `pieces` into rows by best-fit decreasing (see row_plan.h). The pieces of a row, and the
// rows by their first pieces, are then put back in the data's order, so that an unshuffled run does
// not meet the long pieces first.
std::vector<std::vector<RowPiece>> Pack(std::vector<RowPiece> pieces, int64_t context) {
  std::ranges::stable_sort(pieces, std::ranges::greater(), &RowPiece::inputs);
  std::vector<std::vector<RowPiece>> rows;
  std::multimap<int64_t, size_t> by_room;
  for (const RowPiece& piece : pieces) {
    auto best = by_room.lower_bound(piece.inputs);
    if (best == by_room.end()) {
      best = by_room.emplace(context, rows.size());
      rows.emplace_back();
    }
    const auto [room, row] = *best;
    by_room.erase(best);
    by_room.emplace(room - piece.inputs, row);
    rows[row].push_back(piece);
  }
  for (std::vector<RowPiece>& row : rows) std::ranges::sort(row, {}, &RowPiece::first);
  std::ranges::sort(rows, {}, [](const std::vector<RowPiece>& row) { return row[0].first; });
  return rows;
}

int64_t CountTargets(const RecordStore& store, const RowPiece& piece) {
  if (piece.inputs == 0) return 0;
  return std::ranges::count_if(store.tokens().subspan(piece.first + 1, piece.inputs),
                               [](StoredToken token) { return token.trained != 0; });
}

absl::Status Write(const RecordStore& store, const RowPlanOptions& options,
                   const std::filesystem::path& folder) {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(folder));
  ABSL_ASSIGN_OR_RETURN(ArrayFile pieces, ArrayFile::Create(folder / "pieces"));
  ABSL_ASSIGN_OR_RETURN(ArrayFile ends, ArrayFile::Create(folder / "ends"));
  RowPlan::Totals totals;
  const auto add_row = [&](std::span<const RowPiece> row) {
    for (const RowPiece& piece : row) {
      pieces.Add(piece);
      totals.inputs += piece.inputs;
    }
    totals.pieces += std::ssize(row);
    ends.Add(totals.pieces);
    ++totals.rows;
  };
  std::vector<RowPiece> window;
  const auto pack_window = [&] {
    for (const std::vector<RowPiece>& row : Pack(window, options.context)) add_row(row);
    window.clear();
  };
  const auto add_piece = [&](const RowPiece& piece, int64_t targets) {
    totals.targets += targets;
    if (!options.pack) return add_row({&piece, 1});
    if (targets > 0) window.push_back(piece);
    if (window.size() == kWindow) pack_window();
  };
  const auto bytes_before = [&](int64_t record) -> int64_t {
    return (store.begin(record) - store.begin(options.begin)) * sizeof(StoredToken);
  };
  loop::internal::LateProgress progress("Making rows", bytes_before(options.end));
  for (int64_t record = options.begin; record < options.end; ++record) {
    const int64_t first = store.begin(record);
    const int64_t inputs = std::max<int64_t>(store.length(record) - 1, 0);
    if (store.is_chat(record)) {
      const RowPiece piece = {first, std::min(inputs, options.context)};
      const int64_t targets = CountTargets(store, piece);
      totals.longest_chat = std::max(totals.longest_chat, inputs);
      if (inputs > options.context) {
        ++totals.cut_chats;
        if (targets == 0) ++totals.lost_chats;
      }
      add_piece(piece, targets);
    } else {
      for (int64_t at = 0; at == 0 || at < inputs; at += options.context) {
        const int64_t count = std::min(inputs - at, options.context);
        add_piece({first + at, count}, count);
      }
    }
    if (record % 1024 == 1023 || record + 1 == options.end) {
      store.Release(record);
      progress.Update(bytes_before(record + 1));
    }
  }
  pack_window();
  ABSL_RETURN_IF_ERROR(pieces.Commit());
  ABSL_RETURN_IF_ERROR(ends.Commit());
  return base::WriteFile(folder / "totals",
                         {reinterpret_cast<const char*>(&totals), sizeof(totals)});
}

}  // namespace

absl::StatusOr<RowPlan> RowPlan::Open(const RecordStore& store, const RowPlanOptions& options) {
  RowPlan plan;
  if (options.begin == options.end) return plan;
  const auto build = [&](const std::filesystem::path& to) { return Write(store, options, to); };
  ABSL_ASSIGN_OR_RETURN(
      const auto folder,
      CachedIfPossible(absl::StrCat("lm rows, version 1\n", options.begin, " ", options.end, " ",
                                    options.context, options.pack ? " packed\n" : "\n",
                                    store.totals().checksum, "\n", store.key()),
                       build));
  ABSL_ASSIGN_OR_RETURN(plan.pieces_, MappedFile::Open(folder / "pieces"));
  ABSL_ASSIGN_OR_RETURN(plan.ends_, MappedFile::Open(folder / "ends"));
  ABSL_ASSIGN_OR_RETURN(const auto totals, MappedFile::Open(folder / "totals"));
  if (totals->bytes().size() == sizeof(Totals)) {
    plan.totals_ = totals->as<Totals>()[0];
    if (std::ssize(plan.pieces_->as<RowPiece>()) == plan.totals_.pieces &&
        std::ssize(plan.ends_->as<int64_t>()) == plan.totals_.rows) {
      return plan;
    }
  }
  return absl::DataLossError(absl::StrCat(folder.parent_path().string(), " is damaged. Delete it"));
}

std::span<const RowPiece> RowPlan::row(int64_t index) const {
  const std::span<const int64_t> ends = ends_->as<int64_t>();
  const int64_t begin = index == 0 ? 0 : ends[index - 1];
  return pieces_->as<RowPiece>().subspan(begin, ends[index] - begin);
}

}  // namespace baton::lm::internal
