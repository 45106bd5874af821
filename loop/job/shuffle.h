// A shuffled order that needs no memory and no state, so any rank can start anywhere in it.
//
//   const int64_t row = loop::Shuffled((step - 1) * batch + i, rows, seed);
#ifndef BATON_LOOP_JOB_SHUFFLE_H_
#define BATON_LOOP_JOB_SHUFFLE_H_

#include <cstdint>

namespace baton::loop {

// Returns the index of the item at `position` in an endless series of passes over `size` items,
// each pass in a new order. The orders never change between releases. Throws
// `std::invalid_argument` if `size` is not positive or `position` is negative.
int64_t Shuffled(int64_t position, int64_t size, uint64_t seed);

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_SHUFFLE_H_
