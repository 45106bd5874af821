// Cutting a range of a job's data into the microbatches that a pipeline asks for.
#ifndef BATON_LOOP_JOB_INTERNAL_FEED_H_
#define BATON_LOOP_JOB_INTERNAL_FEED_H_

#include <c10/core/Device.h>

#include <cstdint>

#include "baton/dist/pipeline/options.h"
#include "baton/loop/job/options.h"

namespace baton::loop::internal {

// Returns `batch` as named values, with the tensors that `options.inputs` names as positional
// values too. Throws if one of those is missing.
module::Values ToValues(Batch batch, const JobOptions& options);

// The microbatches of `samples` samples, starting at sample `first`, as `batches` gives them for
// `step`.
struct Feed {
  int count() const {
    return static_cast<int>((samples + options.microbatch - 1) / options.microbatch);
  }
  module::Values operator()(int index) const;

  const JobOptions& options;
  c10::Device device;
  const Batches& batches;
  int64_t step;
  int64_t first;
  int64_t samples;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_FEED_H_
