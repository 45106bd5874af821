#include "baton/loop/job/internal/feed.h"

#include <algorithm>
#include <string>
#include <utility>

#include "baton/module/seeds.h"

namespace baton::loop::internal {

module::Values ToValues(Batch batch, const JobOptions& options) {
  module::Values values;
  values.named = std::move(batch);
  for (const std::string& name : options.inputs) {
    TORCH_CHECK(values.named.contains(name), "the batch has no tensor named '", name, "'");
    values.positional.push_back(values.named[name]);
  }
  return values;
}

module::Values Feed::operator()(int index) const {
  const int64_t begin = first + index * options.microbatch;
  // Random augmentation is then the same on every rank and layout, and after a resume.
  module::SeedGenerators(module::DeriveSeed(module::DeriveSeed(options.seed, "batches"), begin),
                         device);
  return ToValues(batches(step, begin, std::min(first + samples, begin + options.microbatch)),
                  options);
}

}  // namespace baton::loop::internal
