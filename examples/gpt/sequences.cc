#include "baton/examples/gpt/sequences.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

#include "baton/loop/job/shuffle.h"

namespace gpt {

int64_t CountSequences(const Tokens& tokens, int64_t context) {
  return std::max<int64_t>(tokens.size() - 1, 0) / context;
}

baton::loop::Batches Sequences(Tokens tokens, int64_t context,
                               std::optional<uint64_t> shuffle_seed) {
  return [=, tokens = std::move(tokens)](int64_t /*step*/, int64_t begin,
                                         int64_t end) -> baton::loop::Batch {
    const int64_t count = CountSequences(tokens, context);
    const at::Tensor input = at::empty({end - begin, context}, at::kLong);
    const at::Tensor target = at::empty({end - begin, context}, at::kLong);
    for (int64_t at = begin; at < end; ++at) {
      const int64_t k = shuffle_seed ? baton::loop::Shuffled(at, count, *shuffle_seed) : at % count;
      const auto row = tokens.Read(k * context, context + 1);
      TORCH_CHECK(row.ok(), row.status().message());
      std::copy_n(row->begin(), context, input.data_ptr<int64_t>() + (at - begin) * context);
      std::copy_n(row->begin() + 1, context, target.data_ptr<int64_t>() + (at - begin) * context);
    }
    return {{"input", input}, {"target", target}};
  };
}

}  // namespace gpt
