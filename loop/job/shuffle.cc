#include "baton/loop/job/shuffle.h"

#include <bit>
#include <stdexcept>
#include <utility>

#include "baton/module/seeds.h"

namespace baton::loop {

int64_t Shuffled(int64_t position, int64_t size, uint64_t seed) {
  if (size < 1 || position < 0) throw std::invalid_argument("there is nothing to shuffle");
  const uint64_t key = module::DeriveSeed(seed, position / size);
  // A Feistel network permutes the numbers below a power of four. Repeating it until the result is
  // below `size` permutes the numbers below `size`.
  const int half = (static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1))) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t item = position % size;
  do {
    uint64_t left = item >> half;
    uint64_t right = item & mask;
    for (uint64_t round = 0; round < 8; ++round) {
      left = std::exchange(right, left ^ (module::DeriveSeed(key + round, right) & mask));
    }
    item = left << half | right;
  } while (std::cmp_greater_equal(item, size));
  return static_cast<int64_t>(item);
}

}  // namespace baton::loop
