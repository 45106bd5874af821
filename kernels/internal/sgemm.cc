#include "baton/kernels/internal/sgemm.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/sgemm_tiles.h"

namespace baton::kernels::internal {
namespace {

// A block of a and a panel of b are sized for the second-level cache.
constexpr int64_t kMaxDepth = 384;
constexpr int64_t kMaxRows = 516;

struct Scratch {
  alignas(64) float b[kMaxDepth * kPanel];
  alignas(64) float a[kMaxRows * kMaxDepth];
  const float* lines[kMaxDepth * kPanel / kLine];
};

// Copies a[rows, depth], whose columns are contiguous, so that each tile's part is contiguous.
void PackA(Operand a, int64_t rows, int64_t depth, float* packed) {
  constexpr int64_t kStreams = 8;
  for (int64_t first = 0; first < depth; first += kStreams) {
    for (int64_t i = 0; i < rows; i += kTileRows) {
      for (int64_t k = first; k < std::min(depth, first + kStreams); ++k) {
        const float* from = a.data + k * a.column_stride + i;
        float* to = packed + i * depth + k * kTileRows;
        __builtin_prefetch(from + kStreams * a.column_stride, 0, 2);
        if (i + kTileRows <= rows) {
          std::memcpy(to, from, kTileRows * sizeof(float));
        } else {
          std::copy_n(from, rows - i, to);
        }
      }
    }
  }
}

// Lists the cache lines of b[depth, columns], and returns their count.
int64_t ListLines(Operand b, int64_t depth, int64_t columns, const float** lines) {
  if (b.column_stride != 1) {
    b = b.Transposed();
    std::swap(depth, columns);
  }
  int64_t count = 0;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < columns; j += kLine) lines[count++] = b.data + k * b.row_stride + j;
  }
  return count;
}

// Multiplies `rows` rows of a, from `row`, by `depth` rows of b, from `k`.
void MultiplyBlock(const SgemmArguments& p, int64_t row, int64_t rows, int64_t k, int64_t depth,
                   Scratch& scratch) {
  const bool pack_a = p.a.column_stride != 1 && p.n > kPanel;
  if (pack_a) PackA(p.a.From(row, k), rows, depth, scratch.a);
  for (int64_t j = 0; j < p.n; j += kPanel) {
    const int64_t columns = std::min(kPanel, p.n - j);
    PackPanel(p.b.From(k, j), depth, columns, scratch.b);

    const bool last = j + kPanel >= p.n;
    const int64_t next_k = last ? k + depth : k;
    const int64_t next_j = last ? 0 : j + kPanel;
    const int64_t lines = ListLines(p.b.From(next_k, next_j), std::min(depth, p.k - next_k),
                                    std::min(kPanel, p.n - next_j), scratch.lines);
    // The next panel is prefetched as late as possible, so that it is still cached when it is
    // packed.
    const int64_t lines_per_tile = depth / 4;
    int64_t line = std::min<int64_t>(0, lines - rows / kTileRows * lines_per_tile);
    for (int64_t i = 0, height = 0; i < rows; i += height, line += lines_per_tile) {
      // A tile of one or two rows has too few sums to keep the core busy, so 8 rows are 4 and 4.
      const bool halve = !pack_a && rows - i > kTileRows && rows - i <= kTileRows + 2;
      height = halve ? 4 : std::min<int64_t>(kTileRows, rows - i);
      const int64_t first = std::clamp<int64_t>(line, 0, lines);
      MultiplyTile({
          .rows = height,
          .columns = columns,
          .depth = depth,
          .a = pack_a ? Operand{scratch.a + i * depth, 1, kTileRows} : p.a.From(row + i, k),
          .b = scratch.b,
          .c = p.c + (row + i) * p.c_stride + j,
          .c_stride = p.c_stride,
          .scale = p.scale,
          .accumulate = p.accumulate || k > 0,
          .bias = p.bias != nullptr && k == 0 ? p.bias + j : nullptr,
          .lines = scratch.lines + first,
          .line_count = std::min(line + lines_per_tile, lines) - first,
      });
    }
  }
}

}  // namespace

bool SgemmBeatsBlas() {
#if defined(__x86_64__)
  // Intel's cores with bf16 instructions stand for its recent ones, where the gain is a few
  // percent.
  return (__builtin_cpu_supports("avx2") && __builtin_cpu_is("amd")) ||
         __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

void Sgemm(const SgemmArguments& arguments) {
  if (arguments.m == 0) return;
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  const int64_t rows = EvenBlock(arguments.m, kMaxRows, kTileRows);
  const int64_t depth = EvenBlock(arguments.k, kMaxDepth, kLine);
  for (int64_t row = 0; row < arguments.m; row += rows) {
    for (int64_t k = 0; k < arguments.k; k += depth) {
      MultiplyBlock(arguments, row, std::min(rows, arguments.m - row), k,
                    std::min(depth, arguments.k - k), *scratch);
    }
  }
}

}  // namespace baton::kernels::internal
