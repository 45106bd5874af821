// For a block of c and a pass in depth, b is packed one panel of columns at a time, as wide as fits
// the second-level cache. Strips of 32 rows of a then go across that panel, patch by patch, while
// the next strip is prefetched. The rows of a are read in place if they are bf16 and make whole
// tiles, and are packed once for all the panels if not. Between passes, the sums wait in an fp32
// array. gemm_blocks.h explains these terms.
#include "baton/kernels/internal/amx_gemm.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <vector>

#include "baton/kernels/internal/amx_patch.h"
#include "baton/kernels/internal/bf16_packing.h"
#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/gemm_passes.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace baton::kernels::internal {
namespace {

// The depth of a pass. With only one strip of rows the time goes into reading b, and a shallow pass
// keeps its packed copy in the cache.
constexpr int64_t kMaxDepth = 1600;
constexpr int64_t kMaxThinDepth = 128;
// The most steps for which a strip of a fits the first-level cache.
constexpr int64_t kMaxKeptSteps = 20;
// The most elements in a panel of b, and in the packed part of a block of a.
constexpr int64_t kMaxPanel = 464 << 10;
constexpr int64_t kMaxPacked = 640 << 10;
// The longest side of a block of c whose sums wait between passes.
constexpr int64_t kMaxWaitingSide = 1024;

// Where a part of a matrix starts, and how many rows and columns there are from there on.
struct Corner {
  int64_t row, column, rows, columns;
};

// The tiles of a block of a, for one stretch of the depth. Distances are in bytes.
struct TilesOfA {
  const char* data;
  int64_t row_stride, next_down, next_in_depth, steps;
};

// Whether the tile unit can read these rows of a where they lie, at full speed. A stride of whole
// pages would crowd a tile into one of the first-level cache's sets.
bool IsMadeOfTiles(Operand a, int64_t rows, int64_t depth) {
  const int64_t stride = a.row_stride * a.element_size();
  return a.bf16 && a.column_stride == 1 && rows % kTile == 0 && depth % kStep == 0 &&
         StartsLines(a.data, stride) && stride % 4096 != 0;
}

// The pairs that 16 packed rows of a, or columns of b, take. An odd number of cache lines keeps
// them from competing for a cache's sets.
int64_t PackedSize(int64_t steps) { return steps * kTilePairs + kTile; }

int64_t StepsOf(const GemmTerm& term) { return Ceiling(term.depth, kStep); }

// One thread's plan and memory, which are kept so that a product allocates nothing.
class Multiplier {
 public:
  template <typename T>
  void Run(const GemmArguments& p) {
    const bool thin = p.m <= kPatch && p.terms[0].b.column_stride == 1;
    passes_.Plan(p.terms, thin ? kMaxThinDepth : kMaxDepth, kStep);
    int64_t most_rows = p.m;
    for (const Pass pass : passes_) {
      const int64_t packed = PackedSteps(pass, p.m) * kStep;
      if (packed > 0) most_rows = std::min(most_rows, kMaxPacked / packed);
    }
    const bool staged = passes_.size() > 1;
    const int64_t rows =
        EvenBlock(p.m, staged ? std::min(most_rows, kMaxWaitingSide) : most_rows, kPatch);
    const int64_t columns = staged ? EvenBlock(p.n, kMaxWaitingSide, kPatch) : p.n;
    float* waiting = staged ? waiting_.Reserve(rows * columns) : nullptr;
    for (int64_t row = 0; row < p.m; row += rows) {
      for (int64_t column = 0; column < p.n; column += columns) {
        const Corner block = {row, column, std::min(rows, p.m - row),
                              std::min(columns, p.n - column)};
        for (size_t pass = 0; pass < passes_.size(); ++pass)
          MultiplyBlock<T>(p, block, pass, waiting);
      }
    }
  }

 private:
  // The steps of the pass for which a has to be packed.
  static int64_t PackedSteps(Pass pass, int64_t rows) {
    int64_t steps = 0;
    for (const GemmTerm& term : pass)
      steps += IsMadeOfTiles(term.a, rows, term.depth) ? 0 : StepsOf(term);
    return steps;
  }

  // Sets `tiles_` and `steps_`.
  void PrepareRows(Pass pass, int64_t row, int64_t rows) {
    const int64_t strips = Ceiling(rows, kTile);
    // No term takes more than it would as separate steps.
    Pair* packed = a_.Reserve(strips * PackedSteps(pass, rows) * PackedSize(1));
    tiles_.clear();
    steps_ = 0;
    for (const GemmTerm& term : pass) {
      const Operand a = term.a.From(row, 0);
      const int64_t steps = StepsOf(term);
      steps_ += steps;
      if (IsMadeOfTiles(term.a, rows, term.depth)) {
        tiles_.push_back({static_cast<const char*>(a.data), 2 * a.row_stride,
                          2 * a.row_stride * kTile, kLineBytes, steps});
        continue;
      }
      PackA(a, rows, term.depth, {packed, kTile, PackedSize(steps), kTilePairs});
      tiles_.push_back({reinterpret_cast<const char*>(packed), kLineBytes, 4 * PackedSize(steps),
                        4 * kTilePairs, steps});
      packed += strips * PackedSize(steps);
    }
  }

  const Pair* PackPanel(Pass pass, int64_t column, int64_t columns) {
    Pair* const panel = b_.Reserve(Ceiling(columns, kTile) * PackedSize(steps_));
    Pair* to = panel;
    for (const GemmTerm& term : pass) {
      PackB(term.b.From(0, column), term.depth, columns,
            {to, kTile, PackedSize(steps_), kTilePairs});
      to += StepsOf(term) * kTilePairs;
    }
    return panel;
  }

  // Adds one pass to the patch at `corner` of the block and the panel. Meanwhile it stores
  // `finished`, and prefetches `ahead` rows of the next strip.
  template <typename T>
  BATON_AMX_INLINE void SumPatch(const Pair* panel, Corner corner, int64_t ahead,
                                 FinishedPatch<T>& finished) const {
    const int64_t right = PackedSize(steps_);
    const int64_t rows_per_step = Ceiling(kPatch, steps_);
    const bool keep_a = steps_ <= kMaxKeptSteps;
    const int64_t first_ahead = kPatch + corner.column / kPatch * ahead;
    const Pair* b = panel + corner.column / kTile * right;
    for (const TilesOfA tiles : tiles_) {
      const char* a = tiles.data + corner.row / kTile * tiles.next_down;
      const bool packed = tiles.next_in_depth != kLineBytes;
      const int64_t last_ahead = packed ? 0 : std::min(first_ahead + ahead, 2 * kPatch);
      for (int64_t step = 0; step < tiles.steps;
           ++step, a += tiles.next_in_depth, b += kTilePairs) {
        StepPatch(a, corner.rows > kTile ? a + tiles.next_down : nullptr, tiles.row_stride, keep_a,
                  b, corner.columns > kTile ? b + right : nullptr);
        for (int64_t i = first_ahead; i < last_ahead; ++i) {
          __builtin_prefetch(a + i * tiles.row_stride, 0, 2);
        }
        finished.StoreRows(rows_per_step);
      }
    }
  }

  template <typename T>
  BATON_AMX void MultiplyBlock(const GemmArguments& p, Corner block, size_t index, float* waiting) {
    const auto [row, begin, rows, count] = block;
    const int64_t end = begin + count;
    const bool first = index == 0;
    const bool last = index + 1 == passes_.size();
    // Sums that need nothing done to them can go between c and the tile registers directly.
    const bool plain =
        p.in_cache && !p.c_bf16 && first && last && p.scale == 1 && p.bias == nullptr;
    PrepareRows(passes_[index], row, rows);
    // The panels are the same in every pass, so the waiting sums can lie in the order of their use.
    const int64_t width = EvenBlock(count, kMaxPanel / passes_.greatest_depth(), kPatch);
    FinishedPatch<T> finished(p, room_);
    for (int64_t column = begin; column < end; column += width) {
      const int64_t columns = std::min(width, end - column);
      const Pair* panel = PackPanel(passes_[index], column, columns);
      const int64_t ahead =
          p.in_cache ? 0 : std::min<int64_t>(8, Ceiling(kPatch, Ceiling(columns, kPatch)));
      for (int64_t i = 0; i < rows; i += kPatch) {
        for (int64_t j = 0; j < columns; j += kPatch) {
          T* const c = static_cast<T*>(p.c) + (row + i) * p.c_stride + column + j;
          const Corner corner = {i, j, rows - i, columns - j};
          const bool direct = plain && corner.rows >= kPatch && corner.columns >= kPatch;
          float* const sums = direct ? reinterpret_cast<float*>(c) : waiting;
          const int64_t stride = direct ? p.c_stride : kPatch;
          StartPatch((direct ? p.accumulate : !first) ? sums : nullptr, stride);
          SumPatch(panel, corner, ahead, finished);
          if (direct || !last) {
            StorePatch(sums, stride);
          } else {
            finished.Take(c, std::min(kPatch, corner.rows), corner.columns,
                          p.bias == nullptr ? nullptr : p.bias + column + j);
          }
          if (waiting != nullptr) waiting += kPatch * kPatch;
        }
      }
    }
    finished.Flush();
  }

  alignas(kLineBytes) float room_[kPatch * kPatch];
  Passes passes_;
  std::vector<TilesOfA> tiles_;
  int64_t steps_ = 0;
  Buffer<Pair> a_, b_;
  Buffer<float> waiting_;
};

// The operand of `ldtilecfg`. By default, each tile has its full size.
struct alignas(kLineBytes) TileShapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

// GCC 12's intrinsics for these two claim to touch only the first 8 bytes.
void LoadShapes(const TileShapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }
void StoreShapes(TileShapes& shapes) { asm volatile("sttilecfg %0" : "=m"(shapes)); }

bool RequestAmx() {
  constexpr unsigned kAmxBf16AndTile = 1U << 22 | 1U << 24;
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older system headers lack.
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned unused = 0, features = 0;
  return CanRunBf16Gemm() && __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kAmxBf16AndTile) == kAmxBf16AndTile &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

bool CanRunAmxGemm() {
  static const bool granted = RequestAmx();
  return granted;
}

void AmxGemm(const GemmArguments& arguments) {
  if (arguments.m == 0 || arguments.n == 0) return;
  thread_local Multiplier multiplier;
  TileShapes before;
  StoreShapes(before);
  LoadShapes({});
  arguments.c_bf16 ? multiplier.Run<Bf16>(arguments) : multiplier.Run<float>(arguments);
  LoadShapes(before);
}

}  // namespace baton::kernels::internal

#else

namespace baton::kernels::internal {

bool CanRunAmxGemm() { return false; }
void AmxGemm(const GemmArguments&) { std::abort(); }

}  // namespace baton::kernels::internal

#endif
