// A microbatch's named values on one stage. Every rank loads them, so they travel between stages
// only once a layer has changed one, or has passed on a value that shares its memory.
#ifndef BATON_DIST_PIPELINE_INTERNAL_BATCH_VALUES_H_
#define BATON_DIST_PIPELINE_INTERNAL_BATCH_VALUES_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "baton/module/layers.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

class BatchValues {
 public:
  // Adds to `values` those of `batch` that no earlier stage wrote or sent.
  BatchValues(const module::Values& batch, const module::Layers& layers, int first_layer,
              module::Values& values);

  // Removes the named values that need not be sent to the stage which begins at `next_layer`.
  void DropUnsent(const module::Layers& layers, int next_layer, module::Values& values) const;

 private:
  struct Loaded {
    at::Tensor tensor;
    int64_t version;
  };

  std::map<std::string, Loaded> loaded_;
  std::set<std::string> received_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_BATCH_VALUES_H_
