// The terms are laid end to end in depth, and that depth is cut into passes. For a block of rows,
// each pass packs b one panel of columns at a time, small enough for the second-level cache, and
// runs down the rows with tiles. The rows of a are read in place if they already hold pairs, and
// are packed once for all the panels if not. Between passes, the sums of an fp32 result wait in the
// result itself, and those of a bf16 result in an fp32 array. gemm_blocks.h explains these terms.
//
// Threads work together on one pass over a few blocks at a time, called a sweep. They share the
// packed rows of a, and each packs the panels of b that it needs. The sweep's tiles are numbered by
// block, panel and row, and shared out by work stealing. A tile's sums are the same on any thread.
#include "baton/kernels/internal/bf16_gemm.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

#include "baton/kernels/internal/bf16_passes.h"
#include "baton/kernels/internal/bf16_tiles.h"
#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/work_stealing.h"

namespace baton::kernels::internal {
namespace {

// The most pairs in a pass.
constexpr int64_t kMaxPairs = 832;
// The most rows in a block. A block of a need not fit in the second-level cache, since the tiles
// prefetch its rows. Reading them again for each panel costs less than packing b more often.
constexpr int64_t kMaxRows = 1056;
// The most pairs of a block of a that has to be packed.
constexpr int64_t kMaxPackedPairs = 576 << 10;
// The most fp32 sums, for each thread, that wait between passes for a bf16 result.
constexpr int64_t kMaxPartialSums = 1 << 20;
// Packing a panel takes about as long as multiplying this many tiles by it.
constexpr int64_t kTilesPerPacking = 6;
// Fewer tiles than this prefetch too little of the next panel to pay for listing its cache lines.
constexpr int64_t kFewestTilesToPrefetch = 5;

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

// One pass over the rows [row, row + rows) of the result.
class Sweep {
 public:
  // `a` has those rows, and `partial` their sums between passes, or null if they wait in c.
  Sweep(const Bf16GemmArguments& p, const Passes& passes, size_t pass, int64_t row, int64_t rows,
        int64_t most_rows, std::span<const PairRows> a, float* partial)
      : p_(p),
        passes_(passes),
        pass_(pass),
        row_(row),
        rows_(rows),
        block_tiles_(EvenBlock(rows, most_rows, kBf16TileRows) / kBf16TileRows),
        panels_(Ceiling(p.n, kBf16Panel)),
        a_(a),
        partial_(partial) {
    for (const PairRows& stretch : a) pairs_ += stretch.pairs;
  }

  // The last block may have fewer tiles than the others. Its missing ones are numbered too.
  int64_t tiles() const { return RoundUp(Ceiling(rows_, kBf16TileRows), block_tiles_) * panels_; }

  // A tile's work, in the units of `ParallelFor`.
  int64_t tile_cost() const { return pairs_ * kBf16TileRows * kBf16Panel / kPairLanes; }

  // The panel that one thread has packed, and the cache lines of the one that follows it.
  struct Panel {
    int64_t number = -1;  // Counts through all the blocks.
    const Pair* pairs = nullptr;
    std::span<const char* const> next_lines;
  };

  void MultiplyTiles(int64_t begin, int64_t end, Panel& panel) const {
    while (begin < end) {
      const int64_t number = begin / block_tiles_;
      const int64_t first = begin - number * block_tiles_;
      const int64_t count = std::min(end - begin, block_tiles_ - first);
      if (number != panel.number) panel = Pack(number);
      MultiplyDown(panel, first, first + count);
      begin += count;
    }
  }

 private:
  int64_t ColumnOf(int64_t panel) const { return panel % panels_ * kBf16Panel; }

  Panel Pack(int64_t number) const {
    thread_local Buffer<Pair> buffer;
    Pair* const panel = buffer.Reserve((kMaxPairs + kPairLanes) * kBf16Panel);
    const int64_t column = ColumnOf(number);
    Pair* out = panel;
    for (const Bf16Term& term : passes_[pass_]) {
      PackB(term.b.From(0, column), term.depth, std::min(kBf16Panel, p_.n - column),
            {out, kBf16Panel, kPairLanes, kPairLanes * kBf16Panel});
      out += PairsOf(term) * kBf16Panel;
    }
    if (p_.in_cache || block_tiles_ < kFewestTilesToPrefetch) return {number, panel, {}};
    return {number, panel, passes_.LinesAfter(pass_, column, kBf16Panel, p_.n)};
  }

  // Multiplies the tiles [begin, end) of the panel's block.
  void MultiplyDown(const Panel& panel, int64_t begin, int64_t end) const {
    const int64_t j = ColumnOf(panel.number);
    const int64_t first_tile = panel.number / panels_ * block_tiles_;
    const int64_t row = (first_tile + begin) * kBf16TileRows;
    const int64_t end_row = std::min(rows_, (first_tile + end) * kBf16TileRows);
    if (row >= end_row) return;
    const bool to_partial = partial_ != nullptr && pass_ + 1 < passes_.size();
    const bool starts = partial_ != nullptr || pass_ == 0;
    float* sums = partial_ == nullptr ? nullptr : partial_ + j * rows_ + row * kBf16Panel;
    const int64_t offset = ((row_ + row) * p_.c_stride + j) * (p_.c_bf16 ? 2 : 4);
    // Weights come from main memory, so the block's last tiles prefetch the next panel. The later
    // its cache lines arrive, the likelier they are to be still cached when they are packed.
    const int64_t lines_to_come = (block_tiles_ - begin) * (pairs_ / kPairsPerPrefetch);
    MultiplyBf16Tiles({
        .row = row,
        .rows = end_row - row,
        .columns = std::min(kBf16Panel, p_.n - j),
        .a = a_,
        .b = panel.pairs,
        .partial = pass_ == 0 ? nullptr : sums,
        .c = to_partial ? static_cast<void*>(sums) : static_cast<char*>(p_.c) + offset,
        .c_stride = to_partial ? kBf16Panel : p_.c_stride,
        .c_bf16 = p_.c_bf16 && !to_partial,
        .scale = to_partial ? 1 : p_.scale,
        .accumulate = !to_partial && (p_.accumulate || !starts),
        .bias = !to_partial && starts && p_.bias != nullptr ? p_.bias + j : nullptr,
        .lines = panel.next_lines,
        .first_line = std::ssize(panel.next_lines) - lines_to_come,
    });
  }

  const Bf16GemmArguments& p_;
  const Passes& passes_;
  size_t pass_;
  int64_t row_, rows_, block_tiles_, panels_, pairs_ = 0;
  std::span<const PairRows> a_;
  float* partial_;
};

// The calling thread's plan and memory, which are kept from one product to the next.
class Multiplier {
 public:
  void Run(const Bf16GemmArguments& p, int64_t threads) {
    passes_.Plan(p.terms, 2 * kMaxPairs, /*unit=*/2);
    int64_t most_rows = kMaxRows;
    for (const Pass pass : passes_) {
      most_rows = std::min(most_rows, kMaxPackedPairs / std::max<int64_t>(1, PackedPairs(pass)));
    }
    const bool staged = p.c_bf16 && passes_.size() > 1;
    const int64_t width = RoundUp(p.n, kBf16Panel);
    const int64_t staged_rows = std::max<int64_t>(96, threads * kMaxPartialSums / width);
    const int64_t height =
        EvenBlock(p.m, std::min(threads * most_rows, staged ? staged_rows : p.m), 1);
    float* partial = staged ? partial_.Reserve(height * width) : nullptr;
    for (int64_t row = 0; row < p.m; row += height) {
      const int64_t rows = std::min(height, p.m - row);
      for (size_t pass = 0; pass < passes_.size(); ++pass) {
        PrepareRows(passes_[pass], row, rows, threads);
        MultiplySweep({p, passes_, pass, row, rows, most_rows, rows_, partial}, threads);
      }
    }
  }

 private:
  void PrepareRows(Pass pass, int64_t row, int64_t rows, int64_t threads) {
    const int64_t padded_rows = RoundUp(rows, kPairLanes);
    Pair* packed = a_.Reserve(padded_rows * PackedPairs(pass));
    rows_.clear();
    for (const Bf16Term& term : pass) {
      const MixedOperand a = term.a.From(row, 0);
      if (HoldsPairs(term)) {
        rows_.push_back({static_cast<const char*>(a.data), 2 * a.row_stride, PairsOf(term)});
        continue;
      }
      constexpr int64_t kUnit = 2 * kPairLanes;
      const int64_t stride = PackedStride(term);
      const auto pack = [&](int64_t begin, int64_t end) {
        PackA(a.From(begin * kUnit, 0), std::min(rows, end * kUnit) - begin * kUnit, term.depth,
              {packed + begin * kUnit * stride, stride, kPairLanes * stride, kPairLanes});
      };
      const int64_t units = Ceiling(rows, kUnit);
      threads > 1 ? ParallelFor(units, kUnit * term.depth, pack) : pack(0, units);
      rows_.push_back({reinterpret_cast<const char*>(packed), 4 * stride, PairsOf(term)});
      packed += padded_rows * stride;
    }
  }

  static void MultiplySweep(const Sweep& sweep, int64_t threads) {
    if (threads == 1) {
      Sweep::Panel panel;
      return sweep.MultiplyTiles(0, sweep.tiles(), panel);
    }
    StealWork(sweep.tiles(), sweep.tile_cost(), kTilesPerPacking, [&](NextRange next) {
      Sweep::Panel panel;
      for (WorkShares::Range tiles = next(); tiles.size() > 0; tiles = next()) {
        sweep.MultiplyTiles(tiles.begin, tiles.end, panel);
      }
    });
  }

  Passes passes_;
  std::vector<PairRows> rows_;
  Buffer<Pair> a_;
  Buffer<float> partial_;
};

void Multiply(const Bf16GemmArguments& arguments, int64_t threads) {
  thread_local Multiplier multiplier;
  if (arguments.m > 0 && arguments.n > 0) multiplier.Run(arguments, threads);
}

}  // namespace

void Bf16Gemm(const Bf16GemmArguments& arguments) { Multiply(arguments, 1); }

void ParallelBf16Gemm(const Bf16GemmArguments& arguments) { Multiply(arguments, Threads()); }

}  // namespace baton::kernels::internal
