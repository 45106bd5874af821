// The terms are laid end to end in depth, and that depth is cut into passes. For a block of rows,
// each pass packs b one panel of columns at a time, small enough for the second-level cache, and
// runs down the rows with tiles. The rows of a are read in place if they already hold words, and
// are packed once for all the panels if not. Between passes, the sums of an fp32 result wait in the
// result itself, and those of a bf16 result in an fp32 array. gemm_blocks.h explains these terms.
//
// Threads work together on one pass over a few blocks at a time, called a sweep. They share the
// packed rows of a, and each packs the panels of b that it needs. The sweep's tiles are numbered by
// block, panel and row, and shared out by work stealing. A tile's sums are the same on any thread.
#include "baton/kernels/internal/gemm_sweeps.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/gemm_passes.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/work_stealing.h"

namespace baton::kernels::internal {
namespace {

// The most rows in a block. A block of a need not fit in the second-level cache, since the tiles
// prefetch its rows. Reading them again for each panel costs less than packing b more often.
constexpr int64_t kMaxRows = 1056;
// The fewest rows of a block that is cut for one thread. Fewer do not pay for packing its panels.
constexpr int64_t kFewestRowsOfThread = 256;
// The most words of a block of a that has to be packed.
constexpr int64_t kMaxPackedWords = 576 << 10;
// The most fp32 sums, for each thread, that wait between passes for a bf16 result.
constexpr int64_t kMaxPartialSums = 1 << 20;
// Packing a panel takes about as long as multiplying this many tiles by it.
constexpr int64_t kTilesPerPacking = 6;
// Fewer tiles than this prefetch too little of the next panel to pay for listing its cache lines.
constexpr int64_t kFewestTilesToPrefetch = 5;

// The values of depth in one word.
int64_t WordDepth(const TileKernel& kernel) { return kernel.bf16 ? 2 : 1; }

int64_t WordsOf(const TileKernel& kernel, const GemmTerm& term) {
  return Ceiling(term.depth, WordDepth(kernel));
}

bool HoldsWords(const TileKernel& kernel, const GemmTerm& term) {
  return term.a.bf16 == kernel.bf16 && term.a.column_stride == 1 &&
         term.depth % WordDepth(kernel) == 0;
}

// An odd number of cache lines, so that the rows of a tile do not compete for a cache's sets.
int64_t PackedStride(int64_t words) { return (Ceiling(words, kLineWords) | 1) * kLineWords; }

// The words that the pass packs for each row of a.
int64_t PackedWords(const TileKernel& kernel, Pass pass) {
  int64_t words = 0;
  for (const GemmTerm& term : pass) {
    words += HoldsWords(kernel, term) ? 0 : PackedStride(WordsOf(kernel, term));
  }
  return words;
}

// One pass over the rows [row, row + rows) of the result.
class Sweep {
 public:
  // `a` has those rows, and `partial` their sums between passes, or null if they wait in c.
  Sweep(const TileKernel& kernel, const GemmArguments& p, const Passes& passes, size_t pass,
        int64_t row, int64_t rows, int64_t most_rows, std::span<const WordRows> a, float* partial)
      : kernel_(kernel),
        p_(p),
        passes_(passes),
        pass_(pass),
        row_(row),
        rows_(rows),
        block_tiles_(EvenBlock(rows, most_rows, kTileRows) / kTileRows),
        panels_(Ceiling(p.n, kPanelColumns)),
        a_(a),
        partial_(partial) {
    for (const WordRows& stretch : a) words_ += stretch.words;
  }

  // The last block may have fewer tiles than the others. Its missing ones are numbered too.
  int64_t tiles() const { return RoundUp(Ceiling(rows_, kTileRows), block_tiles_) * panels_; }

  // A tile's work, in the units of `ParallelFor`.
  int64_t tile_cost() const { return words_ * kTileRows * kPanelColumns / kLineWords; }

  // The panel that one thread has packed, and the cache lines of the one that follows it.
  struct Panel {
    int64_t number = -1;  // Counts through all the blocks.
    const Word* words = nullptr;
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
  int64_t ColumnOf(int64_t panel) const { return panel % panels_ * kPanelColumns; }

  Panel Pack(int64_t number) const {
    thread_local Buffer<Word> buffer;
    Word* const panel = buffer.Reserve((kernel_.most_words + kLineWords) * kPanelColumns);
    const int64_t column = ColumnOf(number);
    Word* out = panel;
    for (const GemmTerm& term : passes_[pass_]) {
      kernel_.pack_panel(term.b.From(0, column), term.depth, std::min(kPanelColumns, p_.n - column),
                         out);
      out += WordsOf(kernel_, term) * kPanelColumns;
    }
    if (p_.in_cache || block_tiles_ < kFewestTilesToPrefetch) return {number, panel, {}};
    return {number, panel, passes_.LinesAfter(pass_, column, kPanelColumns, p_.n)};
  }

  // Multiplies the tiles [begin, end) of the panel's block.
  void MultiplyDown(const Panel& panel, int64_t begin, int64_t end) const {
    const int64_t j = ColumnOf(panel.number);
    const int64_t first_tile = panel.number / panels_ * block_tiles_;
    const int64_t row = (first_tile + begin) * kTileRows;
    const int64_t end_row = std::min(rows_, (first_tile + end) * kTileRows);
    if (row >= end_row) return;
    const bool to_partial = partial_ != nullptr && pass_ + 1 < passes_.size();
    const bool starts = partial_ != nullptr || pass_ == 0;
    float* sums = partial_ == nullptr ? nullptr : partial_ + j * rows_ + row * kPanelColumns;
    const int64_t offset = ((row_ + row) * p_.c_stride + j) * (p_.c_bf16 ? 2 : 4);
    // Weights come from main memory, so the block's last tiles prefetch the next panel. The later
    // its cache lines arrive, the likelier they are to be still cached when they are packed.
    const int64_t lines_to_come = (block_tiles_ - begin) * (words_ / kWordsPerPrefetch);
    kernel_.multiply({
        .row = row,
        .rows = end_row - row,
        .columns = std::min(kPanelColumns, p_.n - j),
        .a = a_,
        .b = panel.words,
        .partial = pass_ == 0 ? nullptr : sums,
        .c = to_partial ? static_cast<void*>(sums) : static_cast<char*>(p_.c) + offset,
        .c_stride = to_partial ? kPanelColumns : p_.c_stride,
        .c_bf16 = p_.c_bf16 && !to_partial,
        .scale = to_partial ? 1 : p_.scale,
        .accumulate = !to_partial && (p_.accumulate || !starts),
        .bias = !to_partial && starts && p_.bias != nullptr ? p_.bias + j : nullptr,
        .lines = panel.next_lines,
        .first_line = std::ssize(panel.next_lines) - lines_to_come,
    });
  }

  const TileKernel& kernel_;
  const GemmArguments& p_;
  const Passes& passes_;
  size_t pass_;
  int64_t row_, rows_, block_tiles_, panels_, words_ = 0;
  std::span<const WordRows> a_;
  float* partial_;
};

// The calling thread's plan and memory, which are kept from one product to the next.
class Multiplier {
 public:
  void Run(const TileKernel& kernel, const GemmArguments& p, int64_t threads) {
    passes_.Plan(p.terms, kernel.most_words * WordDepth(kernel), WordDepth(kernel));
    int64_t most_rows = kMaxRows;
    for (const Pass pass : passes_) {
      most_rows =
          std::min(most_rows, kMaxPackedWords / std::max<int64_t>(1, PackedWords(kernel, pass)));
    }
    if (kernel.splits_rows && p.m >= p.n) {
      most_rows = std::min(most_rows, std::max(kFewestRowsOfThread, Ceiling(p.m, threads)));
    }
    const bool staged = p.c_bf16 && passes_.size() > 1;
    const int64_t width = RoundUp(p.n, kPanelColumns);
    const int64_t staged_rows = std::max<int64_t>(96, threads * kMaxPartialSums / width);
    const int64_t height =
        EvenBlock(p.m, std::min(threads * most_rows, staged ? staged_rows : p.m), 1);
    float* partial = staged ? partial_.Reserve(height * width) : nullptr;
    for (int64_t row = 0; row < p.m; row += height) {
      const int64_t rows = std::min(height, p.m - row);
      for (size_t pass = 0; pass < passes_.size(); ++pass) {
        PrepareRows(kernel, passes_[pass], row, rows, threads);
        MultiplySweep({kernel, p, passes_, pass, row, rows, most_rows, rows_, partial}, threads);
      }
    }
  }

 private:
  void PrepareRows(const TileKernel& kernel, Pass pass, int64_t row, int64_t rows,
                   int64_t threads) {
    const int64_t padded_rows = RoundUp(rows, kLineWords);
    Word* packed = a_.Reserve(padded_rows * PackedWords(kernel, pass));
    rows_.clear();
    for (const GemmTerm& term : pass) {
      const Operand a = term.a.From(row, 0);
      const int64_t words = WordsOf(kernel, term);
      if (HoldsWords(kernel, term)) {
        rows_.push_back({static_cast<const char*>(a.data), a.element_size() * a.row_stride, words});
        continue;
      }
      constexpr int64_t kUnit = 2 * kLineWords;
      const int64_t stride = PackedStride(words);
      const auto pack = [&](int64_t begin, int64_t end) {
        kernel.pack_rows(a.From(begin * kUnit, 0), std::min(rows, end * kUnit) - begin * kUnit,
                         term.depth, packed + begin * kUnit * stride, stride);
      };
      const int64_t units = Ceiling(rows, kUnit);
      threads > 1 ? ParallelFor(units, kUnit * term.depth, pack) : pack(0, units);
      rows_.push_back({reinterpret_cast<const char*>(packed), 4 * stride, words});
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
  std::vector<WordRows> rows_;
  Buffer<Word> a_;
  Buffer<float> partial_;
};

}  // namespace

void MultiplyInSweeps(const TileKernel& kernel, const GemmArguments& arguments, int64_t threads) {
  thread_local Multiplier multiplier;
  if (arguments.m > 0 && arguments.n > 0) multiplier.Run(kernel, arguments, threads);
}

}  // namespace baton::kernels::internal
