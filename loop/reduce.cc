#include "baton/loop/reduce.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <iterator>

#include "absl/status/status_macros.h"

namespace baton::loop {

absl::Status SumOverRanks(const Reduce& reduce, absl::Span<double> values) {
  if (!reduce) return absl::OkStatus();
  // The tensor owns its memory, since a collective that failed may still hold it.
  const at::Tensor tensor = at::empty({std::ssize(values)}, at::kDouble);
  std::ranges::copy(values, tensor.data_ptr<double>());
  ABSL_RETURN_IF_ERROR(reduce(tensor));
  std::copy_n(tensor.data_ptr<double>(), values.size(), values.begin());
  return absl::OkStatus();
}

}  // namespace baton::loop
