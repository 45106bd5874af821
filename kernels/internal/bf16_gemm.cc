// The terms are laid end to end in depth, and that depth is cut into passes. For a block of rows,
// each pass packs b one panel of columns at a time, small enough for the second-level cache, and
// runs down the rows with tiles. The rows of a are read in place if they already hold pairs, and
// are packed once for all the panels if not. Between passes, the sums of an fp32 result wait in the
// result itself, and those of a bf16 result in an fp32 array. gemm_blocks.h explains these terms.
#include "baton/kernels/internal/bf16_gemm.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

#include "baton/kernels/internal/bf16_passes.h"
#include "baton/kernels/internal/bf16_tiles.h"
#include "baton/kernels/internal/gemm_blocks.h"

namespace baton::kernels::internal {
namespace {

// The most pairs in a pass, and the most rows in a block.
constexpr int64_t kMaxPairs = 832;
constexpr int64_t kMaxRows = 1056;
// The most pairs of a block of a that has to be packed.
constexpr int64_t kMaxPackedPairs = 288 << 10;
// The most fp32 sums that wait between passes for a bf16 result.
constexpr int64_t kMaxPartialSums = 1 << 20;

int64_t PairsOf(const Bf16Term& term) { return Ceiling(term.depth, 2); }

bool HoldsPairs(const Bf16Term& term) {
  return term.a.bf16 && term.a.column_stride == 1 && term.depth % 2 == 0;
}

// An odd number of cache lines, so that the rows of a tile do not compete for a cache's sets.
int64_t PackedStride(const Bf16Term& term) {
  return (Ceiling(PairsOf(term), kPairLanes) | 1) * kPairLanes;
}

// The pairs that the pass packs for each row of a.
int64_t PackedPairs(Pass pass) {
  int64_t pairs = 0;
  for (const Bf16Term& term : pass) pairs += HoldsPairs(term) ? 0 : PackedStride(term);
  return pairs;
}

// One thread's plan and memory, which are kept so that a product allocates nothing.
class Multiplier {
 public:
  void Run(const Bf16GemmArguments& p) {
    passes_.Plan(p.terms, 2 * kMaxPairs, /*unit=*/2);
    int64_t most_rows = kMaxRows;
    for (const Pass pass : passes_) {
      most_rows = std::min(most_rows, kMaxPackedPairs / std::max<int64_t>(1, PackedPairs(pass)));
    }
    const bool staged = p.c_bf16 && passes_.size() > 1;
    const int64_t width = RoundUp(p.n, kBf16Panel);
    if (staged) most_rows = std::min(most_rows, std::max<int64_t>(96, kMaxPartialSums / width));
    const int64_t block = EvenBlock(p.m, most_rows, kBf16TileRows);
    float* partial = staged ? partial_.Reserve(block * width) : nullptr;
    for (int64_t row = 0; row < p.m; row += block) {
      for (size_t pass = 0; pass < passes_.size(); ++pass) {
        MultiplyBlock(p, row, std::min(block, p.m - row), pass, partial);
      }
    }
  }

 private:
  void PrepareRows(Pass pass, int64_t row, int64_t rows) {
    const int64_t padded_rows = RoundUp(rows, kPairLanes);
    Pair* packed = a_.Reserve(padded_rows * PackedPairs(pass));
    rows_.clear();
    for (const Bf16Term& term : pass) {
      const MixedOperand a = term.a.From(row, 0);
      if (HoldsPairs(term)) {
        rows_.push_back({static_cast<const char*>(a.data), 2 * a.row_stride, PairsOf(term)});
        continue;
      }
      const int64_t stride = PackedStride(term);
      PackA(a, rows, term.depth, {packed, stride, kPairLanes * stride, kPairLanes});
      rows_.push_back({reinterpret_cast<const char*>(packed), 4 * stride, PairsOf(term)});
      packed += padded_rows * stride;
    }
  }

  void MultiplyBlock(const Bf16GemmArguments& p, int64_t row, int64_t rows, size_t index,
                     float* partial) {
    const Pass pass = passes_[index];
    const bool first = index == 0;
    const bool last = index + 1 == passes_.size();
    PrepareRows(pass, row, rows);
    Pair* const panel = b_.Reserve((kMaxPairs + kPairLanes) * kBf16Panel);
    for (int64_t j = 0; j < p.n; j += kBf16Panel) {
      const int64_t columns = std::min(kBf16Panel, p.n - j);
      int64_t pairs = 0;
      for (const Bf16Term& term : pass) {
        PackB(term.b.From(0, j), term.depth, columns,
              {panel + pairs * kBf16Panel, kBf16Panel, kPairLanes, kPairLanes * kBf16Panel});
        pairs += PairsOf(term);
      }

      // Weights come from main memory, so the tiles prefetch the next panel meanwhile. The later
      // its cache lines arrive, the likelier they are to be still cached when they are packed.
      std::span<const char* const> lines;
      if (!p.in_cache) lines = passes_.LinesAfter(index, j, kBf16Panel, p.n);
      const int64_t count = std::ssize(lines);
      const int64_t tiles = Ceiling(rows, kBf16TileRows);
      const int64_t lines_per_tile = std::max(Ceiling(count, tiles), pairs / kPairsPerPrefetch);
      int64_t line = count - tiles * lines_per_tile;

      Bf16Tile tile = {.columns = columns, .a = rows_, .b = panel};
      const bool to_partial = partial != nullptr && !last;
      const bool starts = partial != nullptr || first;
      tile.c_bf16 = p.c_bf16 && !to_partial;
      tile.c_stride = to_partial ? kBf16Panel : p.c_stride;
      tile.scale = to_partial ? 1 : p.scale;
      tile.accumulate = !to_partial && (p.accumulate || !starts);
      tile.bias = !to_partial && starts && p.bias != nullptr ? p.bias + j : nullptr;
      for (; tile.row < rows; tile.row += kBf16TileRows, line += lines_per_tile) {
        float* sums = partial == nullptr ? nullptr : partial + j * rows + tile.row * kBf16Panel;
        const int64_t offset = ((row + tile.row) * p.c_stride + j) * (p.c_bf16 ? 2 : 4);
        const int64_t begin = std::max<int64_t>(0, line);
        tile.rows = std::min<int64_t>(kBf16TileRows, rows - tile.row);
        tile.partial = first ? nullptr : sums;
        tile.c = to_partial ? static_cast<void*>(sums) : static_cast<char*>(p.c) + offset;
        tile.prefetch = lines.subspan(begin, std::max<int64_t>(0, line + lines_per_tile) - begin);
        MultiplyBf16Tile(tile);
      }
    }
  }

  Passes passes_;
  std::vector<PairRows> rows_;
  Buffer<Pair> a_, b_;
  Buffer<float> partial_;
};

}  // namespace

void Bf16Gemm(const Bf16GemmArguments& arguments) {
  thread_local Multiplier multiplier;
  if (arguments.m > 0 && arguments.n > 0) multiplier.Run(arguments);
}

}  // namespace baton::kernels::internal
